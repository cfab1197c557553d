//! The cost model's constants, as `cargo bench -- --fit` gives them.
//!
//! They are fitted to the order in which candidates finish, so they are weights and not properties of
//! the hardware. Times are in cycles, and all are positive. Those of rows, boxes, straddling and spreading
//! come from an H200, and the rest from an H100.

macro_rules! weights {
    ($($(#[$doc:meta])* $name:ident = $value:literal;)*) => {
        /// A value for each of the cost model's constants.
        #[derive(Clone, Debug)]
        pub struct Weights {
            $($(#[$doc])* pub(super) $name: f64,)*
        }

        impl Weights {
            /// What the planner uses.
            pub const FITTED: Self = Self { $($name: $value,)* };

            /// Each with its name.
            pub fn each_mut(&mut self) -> Vec<(&'static str, &mut f64)> {
                vec![$((stringify!($name), &mut self.$name)),*]
            }
        }
    };
}

weights! {
    mainloop_start = 996.0;
    /// How much longer an epilogue takes on one warpgroup, beside a mainloop and with none.
    alone = 1.98;
    last_alone = 1.35;
    /// Blocks that stream K fall out of step, and so share less in L2.
    stream_drift = 0.0165;
    /// The card runs at its power limit, so blocks that idle let the others run faster.
    idling_returns = 0.168;

    /// Results of a k-block in a cycle.
    multiply_rate = 34.1;
    /// With one warpgroup in the mainloop, the tensor cores idle while it promotes 64 x 128 results.
    promotion = 149.0;
    wide_promotion = 31.0;
    /// Bytes in a cycle: from L2 to all multiprocessors, and into one.
    l2_rate = 13900.0;
    stage_rate = 73.3;
    /// B is the operand that tends to come from memory, so sharing it gains more than sharing A.
    weight_of_b = 2.41;
    /// What a row's load costs more if it spans two cache lines.
    straddling = 0.255;
    /// At the power limit, even traffic that is hidden slows the card.
    l2_shows = 0.127;
    fill_shows = 0.168;
    /// What TMA takes to ask for a row, and what more if that starts within a cache line or a sector.
    row = 1.74;
    row_off_line = 1.89;
    row_off_sector = 0.736;
    /// And to fill one past the edge of B.
    row_of_zeros = 0.501;
    shortest_k_block = 192.0;
    /// What each box of a transposed input adds to that.
    transposed_box = 72.0;
    shortest_phase = 2170.0;

    /// Bytes in a cycle: to all multiprocessors, and to one.
    memory_rate = 1270.0;
    memory_rate_per_sm = 48.8;
    /// How much of B is read again when several clusters need it, and how much more if each spans
    /// columns.
    reread = 0.139;
    reread_in_rows = 0.185;
    /// Streamed tiles are at different places in K, so they miss in L2 once the inputs outgrow it.
    cached_bytes = 13500000.0;
    stream_misses = 0.0687;
    /// Solo blocks that split K can double up on a multiprocessor, the more the fuller the card.
    solo_crowding = 0.141;

    /// The epilogue of 128 x 128 results, and what each operand and instruction adds.
    visit = 2160.0;
    light_operand = 455.0;
    matrix_input = 4070.0;
    heavy_operand = 700.0;
    straddling_matrix = 13.1;
    instruction = 1.0;
    /// How much longer it takes in narrow chunks, and after swapped results are transposed.
    wide_epilogue = 1.09;
    swapped_epilogue = 1.63;

    /// The next kernel sets up beside this one if that leaves it half of the card.
    late_successor = 1240.0;
    cluster_start = 665.0;
    split_sum = 1770.0;
    split_sum_per_way = 643.0;
    split_sum_per_result = 0.24;
    spread_sum = 7700.0;
    spread_sum_per_result = 0.334;
    stream_start = 5240.0;
    /// Ping-pong hides its carries.
    carry_per_result = 0.156;
    solo_loss = 1280.0;
    solo_split_gain = 1040.0;
}
