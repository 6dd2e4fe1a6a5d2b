flow: ../triage.py
compiled: # check the code that is committed, and not fresh output
  adk: ../generated/adk
  langgraph: ../generated/langgraph

scenarios:
  - name: a small refund goes straight through
    input: {order: A1}
    stubs:
      order_total: 25
    expect:
      state:
        log: [Refunded 25 for A1.]

  - name: a large refund is reviewed, after the shop recovers
    input: {order: A2}
    stubs:
      order_total:
        - raises: "ConnectionError: the shop is down"
        - returns: 400
    answers:
      review: {approve: true, edit: {total: 300}}
    expect:
      state:
        log: [Reviewed., Refunded 300 for A2.]

  - name: a denied refund is not paid
    input: {order: A3}
    stubs:
      order_total: 400
    answers:
      review: deny
    expect:
      status: denied
      visits: {refund: 0}
