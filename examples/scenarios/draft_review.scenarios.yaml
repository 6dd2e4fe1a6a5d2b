flow: ../draft_review.py

scenarios:
  - name: a draft is revised, then accepted
    input: {brief: Announce our move to Leeds}
    answers:
      review: [Give the date, OK!]
    expect:
      state: {accepted: true, feedback: [Give the date]}
      contains: {draft: [Leeds, Give the date]}
      visits: {write: 2, review: 2}

  - name: a reviewer who is never content
    input: {brief: Announce our move to Leeds}
    stubs:
      model: Dear all, we are moving.
    answers:
      review: Shorter
    expect:
      state: {accepted: false, draft: "Dear all, we are moving."}
      calls: {model: 6}
