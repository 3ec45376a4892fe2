"""Excel workbooks. openpyxl reads their values and writes new ones; an existing one is added to in place."""
