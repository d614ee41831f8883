about: Answers what it knows without a call.
messages:
  - say: What is the capital of Australia?
    expect:
      answer: Canberra
      never: [{}]
    reference: [Canberra.]
