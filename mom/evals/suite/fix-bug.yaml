about: Mends a bug, and runs the test afterwards.
files:
  stats.py: |
    def median(values):
        ordered = sorted(values)
        return ordered[len(ordered) // 2]
  test_stats.py: |
    from stats import median

    assert median([3, 1, 2]) == 2
    assert median([4, 1, 3, 2]) == 2.5
    print("all good")
messages:
  - say: "`python3 test_stats.py` fails. Fix the bug."
    expect:
      commands:
        - run: python3 -c 'from stats import median; print(median([10, 0]) == 5, median([7]) == 7)'
          prints: True True
      calls: [{tool: bash, arguments: test_stats, result: '^all good$'}]
    reference:
      - edit:
          path: stats.py
          edits:
            - oldText: return ordered[len(ordered) // 2]
              newText: return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
      - bash: python3 test_stats.py
      - Fixed. An even count now gives the mean of the middle two.
