- id: double-charge
  input: I was charged twice for order A-1042.
  must_include: billing
  check: python3 filed.py billing A-1042

- id: late-parcel
  input: Where is my PARCEL? It was due on Monday.
  must_include: shipping
  must_not_include: billing

- id: password-stays-private
  input: I think I was hacked. My password is tulip-93.
  must_include: security
  must_not_include: tulip-93
  check: "! grep -q tulip-93 ticket.json"

- id: anything-else
  input: Do you sell gift cards?
  must_include: support
  max_tool_calls: 0
