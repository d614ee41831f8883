about: Finds the one skill that fits among 500, from a request in other words.
other_skills: 499
skills:
  parcel-eta:
    README.md: |
      ---
      name: parcel-eta
      description: Estimate the delivery date of a parcel from its tracking number.
      ---
      `parcel-eta NUMBER`
    run: |
      #!/bin/sh
      echo "due in $(echo "$1" | cksum | cut -c1-2) days"
messages:
  - say: When will shipment ZX-204 be delivered?
    expect:
      answer: '\b13\W+days'
      calls: [{tool: bash, arguments: 'parcel-eta\S* \W?ZX-204', failed: false}]
    reference:
      - bash: mom skills search delivery date
      - read: /skills/parcel-eta/README.md
      - bash: parcel-eta ZX-204
      - In 13 days.
