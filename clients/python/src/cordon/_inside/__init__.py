"""Programs that run in the sandbox, as `python3 -c`. They need no more than Python 3.8.

The relay is one request. It hands a message to the keeper, which outlives requests and watches
over the worker, which runs the cells. An answer is a row of fields, each a letter, a length in
four bytes, and that many bytes. `_cells.py` lists the letters.
"""
