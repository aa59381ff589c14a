//! Every run-time parameter of Ferry, declared once.
