flow: ../support_agent.py

scenarios:
  - name: a refund is approved on the second turn
    turns:
      - input: {message: I want my money back}
        expect:
          state: {reply: "Which order is it?"}
      - input: {message: It is A100}
        answers:
          refund: {approve: true, edit: {amount: "20.00"}}
        expect:
          state: {reply: Refunded 20.00 for the kettle.}
          contains:
            messages: {role: user, content: I want my money back}
          calls: {find_order: 1, refund: 1}

  - name: a denied refund is not paid
    input: {message: Refund order A101}
    answers: {refund: deny}
    expect:
      state: {reply: "Sorry, I cannot refund that order."}
      calls: {refund: 0}

  - name: the model looks up an order that does not exist
    input: {message: Refund order A999}
    stubs:
      model:
        - returns:
            tool_calls: [{name: find_order, arguments: {order_id: A999}}]
        - returns: There is no such order.
    expect:
      state: {reply: There is no such order.}
      calls: {find_order: 1, model: 2}
