name: parity

on: [push, pull_request]

permissions:
  contents: read

jobs:
  parity:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements-flowc.txt
      - run: flowc compile triage.py --target adk --out generated/adk --check
      - run: flowc compile triage.py --target langgraph --out generated/langgraph --check
      - run: flowc parity scenarios --shuffle --restart --fail-under 100 --html reports/parity.html --junit reports/parity.xml
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: parity
          path: reports
