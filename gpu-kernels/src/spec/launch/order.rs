//! The numbers from which a cluster finds its tiles. A launch's first load waits for that.

use crate::spec::Divisor;

/// How tiles are numbered. Each is as large as a cluster's.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Order {
    /// Tiles are visited in bands of this many rows of them, so that operands stay in L2.
    pub band: Divisor,
    /// The parts of each tile's K, and the clusters that take one part.
    pub ways: Divisor,
    pub per_part: Divisor,
    /// Whether each cluster's first tile has its own number, in groups that have all of M, N and K.
    pub foreseen: bool,
    /// The rest is of such groups: the tiles of all, and of one along M and along N,
    pub tiles: u32,
    pub grid: [u32; 2],
    /// those in one group and in one band,
    pub per_group: Divisor,
    pub per_band: Divisor,
    /// and the rows of them that are left for a last, shorter band.
    pub last_band: Divisor,
}

impl Order {
    const ONE_WAY: Divisor = Divisor::new(1);
    const ALL_CLUSTERS: Divisor = Divisor::new(u32::MAX);

    /// The same, with each tile's K in one part.
    pub const fn undivided(self) -> Self {
        Self { ways: Self::ONE_WAY, per_part: Self::ALL_CLUSTERS, ..self }
    }

    /// With each tile's K in one part, and no tile foreseen.
    pub const fn new(groups: u32, grid: [u32; 2], band: u32) -> Self {
        Self {
            band: Divisor::new(band),
            ways: Self::ONE_WAY,
            per_part: Self::ALL_CLUSTERS,
            foreseen: false,
            tiles: groups.saturating_mul(grid[0]).saturating_mul(grid[1]),
            grid,
            per_group: Divisor::new(grid[0].saturating_mul(grid[1])),
            per_band: Divisor::new(band.saturating_mul(grid[1])),
            last_band: Divisor::new(grid[0] % band),
        }
    }
}
