"""Secure scalar products of the two parties' bit vectors, from RLWE or Paillier encryption."""
