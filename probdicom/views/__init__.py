"""Networks that read a row M times. Each maps inputs (rows, ...) to views (runs, rows, outputs, M)."""
