//! Checking ops, and what that infers about them. Each file builds only on those before it:
//!
//! | File | Works out |
//! |---|---|
//! | [`tensors`] | The symbol table: what each name is, and its memory |
//! | [`bounds`] | Which axes have a dynamic length, through views and windows |
//! | [`space`] | Shape and type inference: an op's iteration space and its results |
//! | [`operand`] | How an op walks one tensor |
//! | [`destination`] | Whether a result fits the table or buffer that it is sent to |
//! | [`coverage`] | Whether the windows written to a buffer overlap, and whether they fill it |
//! | [`node`] | All of that for one unfused op |
//! | [`align`] | The splits of axes that let the parts of a fused op agree |
//! | [`region`] | Whether loop fusion is legal, and the fused loops |

pub(crate) mod align;
pub(crate) mod bounds;
pub(crate) mod coverage;
pub(crate) mod destination;
pub(crate) mod node;
pub(crate) mod operand;
pub(crate) mod region;
pub(crate) mod space;
pub(crate) mod tensors;
