//! The options about the order of many operands.

use cutensor::{PlanOptions, SearchEffort};

#[derive(clap::Args)]
pub struct Ordering {
    /// Contract in this order, written as NumPy's or opt_einsum's path, or as --explain and --json print it,
    /// such as '[(1, 2), (0, 1)]'
    #[arg(long, value_name = "PAIRS", value_parser = parse_order, conflicts_with = "effort")]
    order: Option<Order>,
    /// How long to search for an order
    #[arg(long, value_enum, default_value = "default")]
    effort: Effort,
}

#[derive(Clone)]
struct Order(Vec<(usize, usize)>);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Effort {
    /// One greedy pass
    Low,
    /// In proportion to the work, up to a few seconds
    Default,
    /// Thirty times that
    High,
}

impl Ordering {
    pub fn apply(self, options: PlanOptions) -> PlanOptions {
        match self.order {
            Some(Order(pairs)) => options.with_order(pairs),
            None => options.with_search_effort(match self.effort {
                Effort::Low => SearchEffort::Low,
                Effort::Default => SearchEffort::Default,
                Effort::High => SearchEffort::High,
            }),
        }
    }
}

fn parse_order(text: &str) -> Result<Order, &'static str> {
    let json = text.replace("'einsum_path',", "").replace('(', "[").replace(')', "]");
    let pairs = serde_json::from_str(&json).or_else(|_| serde_json::from_str(&format!("[{json}]")));
    pairs.map(Order).map_err(|_| "expected pairs of positions, such as '[(1, 2), (0, 1)]'")
}
