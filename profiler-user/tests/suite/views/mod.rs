//! What is made from a new recording: files, listings, screens in a terminal.

mod annotate;
mod outputs;
mod terminal;
