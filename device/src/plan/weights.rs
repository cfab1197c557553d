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
    mainloop_start = 1260.0;
    /// How much longer an epilogue takes on one warpgroup, beside a mainloop and with none.
    alone = 2.45;
    last_alone = 1.19;
    /// Blocks that stream K fall out of step, and so share less in L2.
    stream_drift = 0.0024;
    /// The card runs at its power limit, so blocks that idle let the others run faster.
    idling_returns = 0.607;
    /// The least time between two tiles of a block, and what each vector adds to it.
    record = 1750.0;
    record_vector = 671.0;

    /// Results of a k-block in a cycle.
    multiply_rate = 30.0;
    /// With one warpgroup in the mainloop, the tensor cores idle while it promotes 64 x 128 results.
    promotion = 169.0;
    wide_promotion = 122.0;
    /// Bytes in a cycle: from L2 to all multiprocessors, and into one.
    l2_rate = 31500.0;
    stage_rate = 65.9;
    /// B is the operand that tends to come from memory, so sharing it gains more than sharing A.
    weight_of_b = 3.05;
    /// What a row's load costs more if it spans two cache lines.
    straddling = 1.62;
    /// At the power limit, even traffic that is hidden slows the card.
    l2_shows = 0.179;
    fill_shows = 0.00742;
    /// What TMA takes to ask for a row, and what more if that starts within a cache line or a sector.
    row = 2.0;
    row_off_line = 1.69;
    row_off_sector = 0.697;
    /// And to fill one past the edge of B.
    row_of_zeros = 0.214;
    /// What L2 takes for each further request for one line.
    same_line = 1.21;
    shortest_k_block = 204.0;
    /// What each box of a transposed input adds to that.
    transposed_box = 58.6;
    shortest_phase = 1900.0;

    /// Bytes in a cycle: to all multiprocessors, and to one.
    memory_rate = 3960.0;
    memory_rate_per_sm = 98.9;
    /// How much of B is read again when several clusters need it, and how much more if each spans
    /// columns.
    reread = 0.0574;
    reread_in_rows = 0.837;
    /// Streamed tiles are at different places in K, so they miss in L2 once the inputs outgrow it.
    cached_bytes = 12400000.0;
    stream_misses = 0.057;
    /// Solo blocks that split K can double up on a multiprocessor, the more the fuller the card.
    solo_crowding = 0.0668;
    /// They then also share its copy engine.
    solo_sharing = 0.495;

    /// The epilogue of 128 x 128 results, and what each operand and instruction adds.
    visit = 1420.0;
    light_operand = 460.0;
    matrix_input = 5210.0;
    heavy_operand = 1150.0;
    straddling_matrix = 15.6;
    instruction = 0.945;
    /// How much longer it takes in a wide tile, in another with narrow chunks, and after swapped
    /// results are transposed.
    wide_epilogue = 1.27;
    narrow_epilogue = 1.47;
    swapped_epilogue = 2.07;

    /// The next kernel sets up beside this one if that leaves it half of the card.
    late_successor = 1170.0;
    cluster_start = 404.0;
    split_sum = 1300.0;
    split_sum_per_way = 283.0;
    split_sum_per_result = 0.283;
    spread_sum = 6390.0;
    spread_sum_per_result = 0.392;
    stream_start = 5080.0;
    /// Ping-pong hides its carries.
    carry_per_result = 0.176;
    solo_loss = 1960.0;
    solo_split_gain = 556.0;
}
