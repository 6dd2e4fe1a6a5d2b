flow: ../deep_research.py

scenarios:
  - name: two questions, then two topics
    input: {question: "How should I heat my house?"}
    answers:
      clarify: [Built in 1930, About 8000 pounds]
    expect:
      state:
        topics: [pump, insulation]
        details:
          - "Q: How old is the house? A: Built in 1930"
          - "Q: What is your budget? A: About 8000 pounds"
      contains: {report: [heat pump, radiators, Loft insulation, draughts]}
      calls: {search: 4}

  - name: a model that always wants more is stopped
    input: {question: "How should I heat my house?"}
    stubs:
      model:
        - {node: clarify, returns: {question: "Anything else?"}}
        - {node: plan, returns: {topics: [pump]}}
        - {node: reflect, returns: {query: more}}
        - {node: write, returns: Fit a heat pump.}
      search:
        - raises: timeout
        - returns: [A note.]
    answers:
      clarify: No
    expect:
      state:
        clear: false
        findings: [{topic: pump, notes: [A note.]}]
        report: Fit a heat pump.
      visits: {clarify: 4}
      calls: {search: 3}
