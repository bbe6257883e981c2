"""How far an answer rests on its gaps being at random.

`departures` reads what is varied; `shifts` and `slopes` make a `scenario` of it, which
can be refitted at any point; `result` tabulates, plots and finds tipping points;
`verb` is `mf.sensitivity`.
"""
