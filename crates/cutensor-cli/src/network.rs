//! The options about the order and the slices of many operands.

use cutensor::{Mode, PlanOptions, SearchEffort};
use serde_json::Value;

use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Ordering {
    /// Contract in this order, written as NumPy's or opt_einsum's path, or as --explain and --json print it,
    /// such as '[(1, 2), (0, 1)]'
    #[arg(long, value_name = "PAIRS", value_parser = parse_order, conflicts_with = "effort")]
    order: Option<Order>,
    /// How long to search for an order
    #[arg(long, value_enum, default_value = "default")]
    effort: Effort,
    /// The seed of the search for an order and slices
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "order")]
    seed: u64,
    /// Slice exactly these labels, such as 'a,b=16': into pieces of that length, or else of 1.
    /// It also takes a list as cotengra or --json prints it. '' forbids slicing
    #[arg(long, value_name = "LABELS", value_parser = parse_slices, allow_hyphen_values = true)]
    slice: Option<Slices>,
    /// Fail if the slices or the memory cap multiply the operations by more than this
    #[arg(long, value_name = "FACTOR")]
    max_slicing_overhead: Option<f64>,
}

#[derive(Clone)]
struct Slices(Vec<(Mode, usize)>);

#[derive(Clone)]
struct Order(Vec<(usize, usize)>);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Effort {
    /// A few greedy passes
    Low,
    /// In proportion to the work, up to a few seconds
    Default,
    /// Thirty times that
    High,
}

impl Ordering {
    pub fn apply(&self, equation: &str, options: PlanOptions) -> Outcome<PlanOptions> {
        let mut options = match &self.order {
            Some(Order(pairs)) => options.with_order(pairs.clone()),
            None => options.with_search_seed(self.seed).with_search_effort(match self.effort {
                Effort::Low => SearchEffort::Low,
                Effort::Default => SearchEffort::Default,
                Effort::High => SearchEffort::High,
            }),
        };
        if let Some(Slices(lengths)) = &self.slice {
            // The library would name a mode, and the user wrote a label.
            let mut labels = lengths.iter().filter_map(|&(mode, _)| letter(mode));
            if let Some(label) = labels.find(|&label| !equation.contains(label)) {
                let message = format!("--slice names '{label}', which is not in the equation");
                return Err(Failure::input(message));
            }
            options = options.with_sliced_modes(lengths.clone());
        }
        Ok(match self.max_slicing_overhead {
            Some(factor) => options.with_max_slicing_overhead(factor),
            None => options,
        })
    }
}

fn parse_order(text: &str) -> Result<Order, &'static str> {
    let json = text.replace("'einsum_path',", "").replace('(', "[").replace(')', "]");
    let pairs = serde_json::from_str(&json).or_else(|_| serde_json::from_str(&format!("[{json}]")));
    pairs.map(Order).map_err(|_| "expected pairs of positions, such as '[(1, 2), (0, 1)]'")
}

fn letter(mode: Mode) -> Option<char> {
    char::from_u32(mode.try_into().ok()?)
}

/// A mode of an einsum as `--slice` takes it: its label, or for an axis of the ellipsis -1, -2, ...
/// from the last.
pub fn label(mode: Mode) -> String {
    letter(mode).map_or_else(|| mode.to_string(), String::from)
}

fn parse_slices(text: &str) -> Result<Slices, String> {
    // JSON may spell a label as an escape.
    let text = serde_json::from_str::<Value>(text).map_or(text.into(), |json| json.to_string());
    let words = text.split(|it: char| it.is_whitespace() || ",=:'\"()[]{}".contains(it));
    let mut lengths: Vec<(Mode, Option<usize>)> = vec![];
    for word in words.filter(|word| !word.is_empty()) {
        if let (Ok(length), Some((_, unset @ None))) = (word.parse(), lengths.last_mut()) {
            *unset = Some(length);
        } else if let Ok(axis @ ..0) = word.parse() {
            lengths.push((axis, None));
        } else if word.chars().all(|it| it.is_alphabetic() || !it.is_ascii()) {
            lengths.extend(word.chars().map(|label| (label as Mode, None)));
        } else {
            return Err(format!(
                "expected labels and lengths, such as 'a,b=16', but found '{word}'"
            ));
        }
    }
    Ok(Slices(lengths.into_iter().map(|(mode, length)| (mode, length.unwrap_or(1))).collect()))
}
