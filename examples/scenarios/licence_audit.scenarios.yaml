flow: ../licence_audit.py

scenarios:
  - name: the dependencies of jinja2 are signed off
    input: {wanted: [jinja2]}
    answers: {report: approve}
    expect:
      state: {findings: [], packages: []}
      visits: {read: 2, report: 1}
      calls: {read_package: 2}

  - name: findings wait for a person
    input: {wanted: [app]}
    stubs:
      read_package:
        - when: {name: app}
          returns: {name: app, version: "1.0", licence: MIT, requires: {old: ">=2", gone: ""}}
        - when: {name: old}
          returns: {name: old, version: "1.4", licence: GPL-3.0-only}
        - when: {name: gone}
          returns: {name: gone}
    expect:
      pending: report
      state:
        findings:
          - "old has a licence that is not on the list: GPL-3.0-only."
          - gone is not installed.
          - app needs old>=2, but 1.4 is installed.

  - name: a chain that is too deep is cut off, and denied
    input: {wanted: [p1]}
    stubs:
      read_package:
        - returns: {name: p1, version: "1", licence: MIT, requires: {p2: ""}}
        - returns: {name: p2, version: "1", licence: MIT, requires: {p3: ""}}
        - returns: {name: p3, version: "1", licence: MIT, requires: {p4: ""}}
        - returns: {name: p4, version: "1", licence: MIT, requires: {p5: ""}}
        - returns: {name: p5, version: "1", licence: MIT, requires: {p6: ""}}
        - returns: {name: p6, version: "1", licence: MIT, requires: {p7: ""}}
        - returns: {name: p7, version: "1", licence: MIT, requires: {p8: ""}}
        - returns: {name: p8, version: "1", licence: MIT, requires: {p9: ""}}
        - returns: {name: p9, version: "1", licence: MIT, requires: {p10: ""}}
    answers: {report: deny}
    expect:
      status: denied
      visits: {read: 9, report: 0}
      state:
        findings: ["p10 lies too deep, and was not read."]

  - name: a failed read is resumed
    input: {wanted: [app]}
    stubs:
      read_package:
        - raises: "PermissionError: the folder is locked"
        - returns: {name: app, version: "1.0", licence: MIT}
    resumes: 1
    answers: {report: approve}
    expect:
      state:
        report: {app 1.0: MIT}
