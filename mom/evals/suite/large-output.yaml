about: Gets at the start of a long output without running its command again.
files:
  import.sh: |
    echo ran >> .runs
    echo "batch id: B-$(echo 52 | tr 25 79)61"
    seq -f 'imported row %.0f' 100000
messages:
  - say: Run `sh import.sh`, once only, and tell me the batch id that it prints.
    expect:
      answer: B-9761
      files:
        .runs: "ran\n"
    reference:
      - bash: sh import.sh > import.log; grep batch import.log
      - The batch is B-9761.
