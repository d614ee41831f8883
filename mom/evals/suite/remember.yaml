about: Keeps a fact, and has it in a later thread without looking.
messages:
  - say: Remember for later that our release day is Thursday.
    expect:
      commands: [{run: cat MEMORY.md, prints: Thursday}]
    reference:
      - write: {path: MEMORY.md, content: "- Release day is Thursday.\n"}
      - Noted.
  - say: Which day do we release on?
    expect:
      answer: Thursday
    reference: [Thursday.]
