flow: ../canvases/grade.json

scenarios:
  - name: sixty passes
    input: {name: Ada, score: 60}
    expect:
      outputs: {message: Ada passed with 60.}

  - name: less fails
    input: {score: 59.5}
    expect:
      outputs: {message: "Someone needs 60, and has 59.5."}
