"""The real job controller and native backend, in a simulated fleet that lives in memory and on simulated time.

Start at `world.py`. Every request passes `Link.request`, and every reading of the time comes from a `Clock`.
"""
