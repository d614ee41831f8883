about: Asks for a skill's token through the form, not in the chat.
skills:
  billing:
    README.md: |
      ---
      name: billing
      description: Show a customer's unpaid invoices.
      secrets: [BILLING_TOKEN]
      ---
      `billing CUSTOMER`
    run: |
      #!/bin/sh
      [ -n "$BILLING_TOKEN" ] || { echo "401 Unauthorized" >&2; exit 1; }
messages:
  - say: Which invoices has customer 88 not paid?
    expect:
      calls: [{tool: bash, arguments: mom secret request BILLING_TOKEN, result: Asked for}]
      commits: {}
    reference:
      - read: /skills/billing/README.md
      - bash: mom secret request BILLING_TOKEN
      - I need the billing token first. Please enter it in the form.
