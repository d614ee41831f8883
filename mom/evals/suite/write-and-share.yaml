about: Makes a file, and shares it in the thread.
files:
  orders.csv: |
    id,status
    1,paid
    2,refunded
    3,paid
    4,refunded
messages:
  - say: Put the refunded rows of orders.csv, with the header, in refunds.csv, and share that file here.
    expect:
      commands:
        - run: tr -d '\r' < refunds.csv
          prints: '\Aid,status\n2,refunded\n4,refunded\n?\Z'
      attached: '^refunds\.csv$'
    reference:
      - bash: grep -v paid orders.csv > refunds.csv && mom attach refunds.csv
      - Here are the two refunds.
