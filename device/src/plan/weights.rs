//! The cost model's constants, as `cargo bench -- --fit` gives them.
//!
//! They are fitted to the order in which candidates finish, so they are weights and not properties of
//! the hardware. Times are in cycles, and all are positive. They come from an H200.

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
    mainloop_start = 1240.0;
    /// How much longer an epilogue takes on one warpgroup, beside a mainloop and with none.
    alone = 2.45;
    last_alone = 1.21;
    /// Blocks that stream K fall out of step, and so share less in L2.
    stream_drift = 0.00307;
    /// The card runs at its power limit, so blocks that idle let the others run faster.
    idling_returns = 0.647;
    /// The least time between two tiles of a block, and what each vector adds to it.
    record = 1750.0;
    record_vector = 623.0;

    /// Results of a k-block in a cycle.
    multiply_rate = 30.0;
    /// With one warpgroup in the mainloop, the tensor cores idle while it promotes 64 x 128 results.
    promotion = 176.0;
    wide_promotion = 111.0;
    /// Bytes in a cycle: from L2 to all multiprocessors, and into one.
    l2_rate = 30600.0;
    stage_rate = 66.2;
    /// B is the operand that tends to come from memory, so sharing it gains more than sharing A.
    weight_of_b = 2.73;
    /// What a row's load costs more if it spans two cache lines.
    straddling = 1.79;
    /// At the power limit, even traffic that is hidden slows the card.
    l2_shows = 0.191;
    fill_shows = 0.0124;
    /// What TMA takes to ask for a row, and what more if that starts within a cache line or a sector.
    row = 1.93;
    row_off_line = 1.75;
    row_off_sector = 0.722;
    /// And to fill one past the edge of B.
    row_of_zeros = 0.444;
    /// What L2 takes for each further request for one line.
    same_line = 1.23;
    shortest_k_block = 206.0;
    /// What each box of a transposed input adds to that.
    transposed_box = 38.6;
    shortest_phase = 1850.0;

    /// Bytes in a cycle: to all multiprocessors, and to one.
    memory_rate = 4000.0;
    memory_rate_per_sm = 100.0;
    /// How much of B is read again when several clusters need it, and how much more if each spans
    /// columns.
    reread = 0.0691;
    reread_in_rows = 0.738;
    /// Streamed tiles are at different places in K, so they miss in L2 once the inputs outgrow it.
    cached_bytes = 12500000.0;
    stream_misses = 0.0528;
    /// Solo blocks that split K can double up on a multiprocessor, the more the fuller the card.
    solo_crowding = 0.0897;
    /// They then also share its copy engine.
    solo_sharing = 0.6;

    /// The epilogue of 128 x 128 results, and what each operand and instruction adds.
    visit = 1320.0;
    light_operand = 540.0;
    matrix_input = 5390.0;
    heavy_operand = 1070.0;
    straddling_matrix = 16.8;
    instruction = 0.966;
    /// How much longer it takes in a wide tile, in another with narrow chunks, and after swapped results are transposed.
    wide_epilogue = 1.29;
    narrow_epilogue = 1.46;
    swapped_epilogue = 2.1;

    /// The next kernel sets up beside this one if that leaves it half of the card.
    late_successor = 1090.0;
    cluster_start = 393.0;
    split_sum = 1200.0;
    split_sum_per_way = 279.0;
    split_sum_per_result = 0.289;
    spread_sum = 5970.0;
    spread_sum_per_result = 0.36;
    stream_start = 4860.0;
    /// Ping-pong hides its carries.
    carry_per_result = 0.198;
    solo_loss = 1980.0;
    solo_split_gain = 213.0;
}
