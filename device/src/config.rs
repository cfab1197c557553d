//! A way to divide a problem on the GPU, and its name.

use crate::Error;
use evt_kernels::spec::launch::{SLAB_ROWS, Team};
use std::fmt;
use std::str::FromStr;

/// How the GPU divides a problem. It changes the speed, and results only by rounding.
///
/// It has a short name, which `{:#}` writes and [`parse`](str::parse) reads: `pp`, `co`, `so` or `ms` and
/// the tile, then `c` and the cluster, `s` and the split, `w` and the spread, `k` for stream-K, and
/// `b` and the band, where there are any.
///
/// ```
/// # use evt_device::Config;
/// let config = Config::ping_pong(128, 192).cluster(2, 1).band(8);
/// assert_eq!(format!("{config:#}"), "pp128x192c2x1b8");
/// assert_eq!("pp128x192c2x1b8".parse::<Config>().unwrap(), config);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Config {
    /// `Solo` if it is multistage.
    pub(crate) team: Team,
    pub(crate) is_multistage: bool,
    pub(crate) tile: [u32; 2],
    pub(crate) cluster: [u32; 2],
    pub(crate) split_k: u32,
    pub(crate) spread_k: u32,
    pub(crate) stream_k: bool,
    pub(crate) band: Option<u32>,
}

/// Each schedule, its short name and its long one.
const SCHEDULES: [(Config, &str, &str); 4] = [
    (Config::ping_pong(0, 0), "pp", "ping-pong "),
    (Config::cooperative(0, 0), "co", "cooperative "),
    (Config::solo(0, 0), "so", "solo "),
    (Config::multistage(0, 0), "ms", "multistage "),
];

impl Config {
    const fn new(team: Team, tile: [u32; 2]) -> Self {
        Self {
            team,
            is_multistage: false,
            tile,
            cluster: [1, 1],
            split_k: 1,
            spread_k: 1,
            stream_k: false,
            band: None,
        }
    }

    /// A block's two warpgroups take tiles of this size in turn, so that one's epilogue hides
    /// behind the other's mainloop. The kernel needs `(rows, cols)` among its `tiles`, or a
    /// tile that can be cut to that size.
    ///
    /// A tile of 16 rows by 64 or 128 columns needs `(64, cols)`. It swaps A and B, for small M.
    pub const fn ping_pong(rows: u32, cols: u32) -> Self {
        Self::new(Team::PingPong, [rows, cols])
    }

    /// A block's two warpgroups share each tile of this size, which moves fewer bytes. The kernel
    /// needs `(rows / 2, cols)`.
    pub const fn cooperative(rows: u32, cols: u32) -> Self {
        Self::new(Team::Cooperative, [rows, cols])
    }

    /// A block has one warpgroup and half of a multiprocessor, so that the next kernel can start
    /// beside it. The tile is 16 or 64 rows by 64 or 128 columns, and the kernel needs `(64, cols)`.
    pub const fn solo(rows: u32, cols: u32) -> Self {
        Self::new(Team::Solo, [rows, cols])
    }

    /// A block of the multistage kernel, which runs on every GPU but Hopper, and there for `f32` and 4-bit
    /// inputs. It has no clusters, so its K may be spread or streamed but not split.
    ///
    /// With the default `tiles`, the usual ones are 128 x 256, 128 x 128, 64 x 128, 64 x 64 and 16 x 128.
    pub const fn multistage(rows: u32, cols: u32) -> Self {
        Self { is_multistage: true, ..Self::solo(rows, cols) }
    }

    /// Joins blocks along M and along N, 1, 2 or 4 each and at most 4 in all, to share their loads.
    pub const fn cluster(self, along_m: u32, along_n: u32) -> Self {
        Self { cluster: [along_m, along_n], ..self }
    }

    /// Splits each tile's K among up to 8 blocks, which then cannot also share loads.
    pub const fn split_k(self, split_k: u32) -> Self {
        Self { split_k, ..self }
    }

    /// Spreads each tile's K over this many blocks, or clusters that share loads, up to 1024 blocks in
    /// all. They sum through the workspace in a fixed order, which takes two more launches.
    pub const fn spread_k(self, spread_k: u32) -> Self {
        Self { spread_k, ..self }
    }

    /// Shares out the last two waves of tiles by blocks of K, so that no block idles. The product
    /// keeps its bits. The host must know the sizes, and the last wave must be partly empty.
    pub const fn stream_k(self, stream_k: bool) -> Self {
        Self { stream_k, ..self }
    }

    /// Visits the tiles in bands of this many clusters' rows.
    pub const fn band(self, band: u32) -> Self {
        Self { band: Some(band), ..self }
    }

    pub(crate) const fn cluster_size(&self) -> u32 {
        self.cluster[0] * self.cluster[1] * self.split_k
    }

    /// The rows of one warpgroup's results.
    pub(crate) const fn warpgroup_rows(&self) -> u32 {
        self.tile[0] / (self.team.warps_per_tile() / 4)
    }

    pub(crate) const fn is_swapped(&self) -> bool {
        self.tile[0] == SLAB_ROWS && !matches!(self.team, Team::Cooperative) && !self.is_multistage
    }
}

impl fmt::Display for Config {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tile: [rows, cols], cluster: [along_m, along_n], split_k, band, .. } = *self;
        let is_like = |x: Config| (x.team, x.is_multistage) == (self.team, self.is_multistage);
        let (_, short, long) = SCHEDULES.into_iter().find(|x| is_like(x.0)).ok_or(fmt::Error)?;
        let [team, c, s, w, ways, k, b] = if formatter.alternate() {
            [short, "c", "s", "w", "", "k", "b"]
        } else {
            [long, ", cluster ", ", K split ", ", K spread ", " ways", ", stream-K", ", band "]
        };
        write!(formatter, "{team}{rows}x{cols}")?;
        if self.cluster != [1, 1] {
            write!(formatter, "{c}{along_m}x{along_n}")?;
        }
        if split_k != 1 {
            write!(formatter, "{s}{split_k}{ways}")?;
        }
        if self.spread_k != 1 {
            write!(formatter, "{w}{}{ways}", self.spread_k)?;
        }
        if self.stream_k {
            formatter.write_str(k)?;
        }
        band.map_or(Ok(()), |band| write!(formatter, "{b}{band}"))
    }
}

impl FromStr for Config {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let expected = "a name like pp128x128c2x1b8 or co128x256s2";
        parse(name).ok_or_else(|| Error::argument("config", expected, format_args!("`{name}`")))
    }
}

fn parse(name: &str) -> Option<Config> {
    let pair = |text: &str| {
        let (first, second) = text.split_once('x')?;
        Some([first.parse().ok()?, second.parse().ok()?])
    };
    let (schedule, rest) = SCHEDULES.iter().find_map(|x| Some((x.0, name.strip_prefix(x.1)?)))?;
    let (rest, band) = rest.split_once('b').map_or((rest, None), |x| (x.0, Some(x.1)));
    let (rest, stream_k) = rest.strip_suffix('k').map_or((rest, false), |rest| (rest, true));
    let (rest, spread_k) = rest.split_once('w').unwrap_or((rest, "1"));
    let (rest, split_k) = rest.split_once('s').unwrap_or((rest, "1"));
    let (tile, cluster) = rest.split_once('c').unwrap_or((rest, "1x1"));
    Some(Config {
        tile: pair(tile)?,
        cluster: pair(cluster)?,
        split_k: split_k.parse().ok()?,
        spread_k: spread_k.parse().ok()?,
        stream_k,
        band: band.map(str::parse).transpose().ok()?,
        ..schedule
    })
}
