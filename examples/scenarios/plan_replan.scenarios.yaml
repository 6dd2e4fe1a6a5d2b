flow: ../plan_replan.py

scenarios:
  - name: no flight, so it plans a train
    input: {goal: "Price a trip to Paris, with a hotel"}
    expect:
      state:
        answer: No flight is available. By train, the trip costs 330.
      visits: {plan: 2}
      calls: {get_price: 3}

  - name: a planner that never repairs its plan
    input: {goal: Price a flight}
    stubs:
      model:
        - node: plan
          returns:
            - {id: flight, kind: quote, input: flight}
            - {id: sum, kind: total, prerequisites: [flight]}
        - {node: report, returns: It cannot be priced.}
      get_price:
        raises: "LookupError: No flight is available."
    expect:
      state: {answer: It cannot be priced.}
      visits: {plan: 4}
      calls: {get_price: 1}
