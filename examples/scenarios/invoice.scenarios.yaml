flow: ../canvases/invoice.json

scenarios:
  - name: a line with nothing ordered is skipped
    expect:
      outputs: {amounts: [9, 3], total: 12}
