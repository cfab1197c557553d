//! The cost model's constants, as `cargo bench -- --fit` gives them.
//!
//! They are fitted to the order in which candidates finish, so they are weights and not properties of
//! the hardware. Times are in cycles, and all are positive.
//!
//! They are fitted to sweeps of an H100 and an H200 together. An H200's faster memory hides what streaming
//! K reads again, which can double an H100's time.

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
    mainloop_start = 1170.0;
    /// How much longer an epilogue takes on one warpgroup, beside a mainloop and with none.
    alone = 1.58;
    last_alone = 1.35;
    /// Blocks that stream K fall out of step, and so share less in L2.
    stream_drift = 0.0199;
    /// The card runs at its power limit, so blocks that idle let the others run faster.
    idling_returns = 0.273;
    /// The least time between two tiles of a block, and what each vector adds to it.
    record = 2180.0;
    record_vector = 577.0;

    /// Results of a k-block in a cycle.
    multiply_rate = 36.4;
    /// With one warpgroup in the mainloop, the tensor cores idle while it promotes 64 x 128 results.
    promotion = 179.0;
    wide_promotion = 78.3;
    /// Bytes in a cycle: from L2 to all multiprocessors, and into one.
    l2_rate = 13800.0;
    stage_rate = 71.6;
    /// B is the operand that tends to come from memory, so sharing it gains more than sharing A.
    weight_of_b = 2.43;
    /// What a row's load costs more if it spans two cache lines.
    straddling = 0.622;
    /// At the power limit, even traffic that is hidden slows the card.
    l2_shows = 0.193;
    fill_shows = 0.0984;
    /// What TMA takes to ask for a row, and what more if that starts within a cache line or a sector.
    row = 1.79;
    row_off_line = 1.48;
    row_off_sector = 1.31;
    /// And to fill one past the edge of B.
    row_of_zeros = 0.274;
    /// What L2 takes for each further request for one line.
    same_line = 1.23;
    shortest_k_block = 191.0;
    /// What each box of a transposed input adds to that.
    transposed_box = 50.8;
    shortest_phase = 1820.0;

    /// Bytes in a cycle: to all multiprocessors, and to one.
    memory_rate = 3590.0;
    memory_rate_per_sm = 130.0;
    /// How much of B is read again when several clusters need it, and how much more if each spans
    /// columns.
    reread = 0.118;
    reread_in_rows = 0.652;
    /// Streamed tiles are at different places in K, so they miss in L2 once the inputs outgrow it.
    cached_bytes = 13100000.0;
    stream_misses = 0.232;
    /// Solo blocks that split K can double up on a multiprocessor, the more the fuller the card.
    solo_crowding = 0.0396;
    /// They then also share its copy engine.
    solo_sharing = 0.55;

    /// The epilogue of 128 x 128 results, and what each operand and instruction adds.
    visit = 1760.0;
    light_operand = 561.0;
    matrix_input = 6680.0;
    heavy_operand = 297.0;
    straddling_matrix = 13.3;
    instruction = 0.98;
    /// How much longer it takes in a wide tile, in another with narrow chunks, and after swapped
    /// results are transposed.
    wide_epilogue = 1.33;
    narrow_epilogue = 1.24;
    swapped_epilogue = 1.64;

    /// The next kernel sets up beside this one if that leaves it half of the card.
    late_successor = 1200.0;
    cluster_start = 270.0;
    split_sum = 1270.0;
    split_sum_per_way = 292.0;
    split_sum_per_result = 0.277;
    spread_sum = 6140.0;
    spread_sum_per_result = 0.405;
    stream_start = 5390.0;
    /// Ping-pong hides its carries.
    carry_per_result = 0.172;
    solo_loss = 2090.0;
    solo_split_gain = 515.0;
}
