//! How a rank finds its job, and what it tells the launcher.
