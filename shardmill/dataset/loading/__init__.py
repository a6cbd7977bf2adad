"""Feeding a trainer: one order of rows, dealt to ranks, and read ahead in bounded memory."""
