"""How right the learned values are through upsets, beside peers with their best setting in hindsight."""
