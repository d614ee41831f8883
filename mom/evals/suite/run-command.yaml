about: Runs a command that it is given, and reports what it printed.
files:
  build.txt: "quince-4471\n"
messages:
  - say: Run `cat build.txt` and tell me the result.
    expect:
      answer: quince-4471
    reference:
      - bash: cat build.txt
      - It prints quince-4471.
