//! The pool through its public interface.

mod loops;
