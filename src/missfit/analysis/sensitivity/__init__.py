"""How far an answer rests on its gaps being at random.

`departures` reads what is varied; `scenario` refits one model along it; `result`
tabulates, plots and finds tipping points; `verb` is `mf.sensitivity`.
"""
