defaults:
  - kaz_ippo
