flow: ../canvases/answer.json

scenarios:
  - name: the answer comes from the handbook
    input: {question: "How much leave do I get?"}
    stubs:
      knowledge:
        returns: [{id: leave, source: handbook.md, content: Everyone has 25 days of leave.}]
      model: You get 25 days.
    expect:
      outputs:
        answer: You get 25 days.
        sources: [{id: leave, source: handbook.md}]
