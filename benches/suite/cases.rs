//! What the suite measures: each case is a computation, its shapes and the peers it must beat.

use crate::element::Element;
use crate::shapes::Set;

/// The type of A and B, and how their products are summed.
#[derive(Clone, Copy, PartialEq)]
pub enum Mainloop {
    Bf16,
    F16,
    /// Summed in i32.
    Int8,
    /// e4m3, summed in the tensor cores alone.
    Fast(Scales),
    /// e4m3, added into f32 registers every 128 of K.
    Promoted(Scales),
}

/// The f32 factors that multiply fp8 inputs.
#[derive(Clone, Copy, PartialEq)]
pub enum Scales {
    /// One for A and one for B.
    Tensor,
    /// One for each row of A and each row of B.
    Row,
    /// One for each 1x128 block of A and each 128x128 block of B.
    Block,
}

/// What is made of `acc`, the scaled product. GELU is the tanh form, `bias` is per column, and all
/// is bf16 unless it says otherwise.
#[derive(Clone, Copy, PartialEq)]
pub enum Fusion {
    /// `D = acc`
    Plain,
    /// `D = alpha * acc + beta * C`
    LinearCombination,
    /// `D = acc + bias`
    Bias,
    /// `D = gelu(acc + bias)`
    BiasGelu,
    /// `D = acc * gelu'(C)`, and `dbias`, of this type, is the sum of each column of D.
    DGeluDBias(Element),
    /// `Aux = acc + bias` and `D = gelu(Aux)`, both of the inputs' type. In e4m3, each has its
    /// amax taken and is then scaled.
    Flagship,
    /// `D = silu(gate) * up`, where the first half of `acc`'s columns are the gates.
    SwiGlu,
    /// The same in e4m3, with a scale for each 1x128 block.
    SwiGluQuantised,
    /// `D = acc + C`, `Aux = D * gamma`, and each row's sum of D².
    ResidualSumSquares,
    /// `D = acc / rms`, from each row's sum of squares.
    RmsScaled,
    /// `acc` with the two halves of every whole head rotated.
    Rope,
    /// Each row's log-sum-exp and the element of its class. There is no D.
    CrossEntropy,
}

impl Fusion {
    pub fn is_gated(self) -> bool {
        matches!(self, Self::SwiGlu | Self::SwiGluQuantised)
    }
}

/// Which of a linear layer's three products it is, and so how A and B lie in memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    /// K is contiguous in both.
    Forward,
    /// B is transposed.
    DataGradient,
    /// Both are.
    WeightGradient,
}

/// A computation, apart from its size.
#[derive(Clone, Copy, PartialEq)]
pub struct Recipe {
    pub mainloop: Mainloop,
    pub fusion: Fusion,
    pub pass: Pass,
    /// Whether another kernel runs before each product, as in a model.
    pub is_interleaved: bool,
    /// Whether evt runs its multistage kernel even on a Hopper.
    pub is_multistage: bool,
}

impl Recipe {
    pub fn scales(self) -> Option<Scales> {
        match self.mainloop {
            Mainloop::Bf16 | Mainloop::F16 | Mainloop::Int8 => None,
            Mainloop::Fast(scales) | Mainloop::Promoted(scales) => Some(scales),
        }
    }

    /// The type of A and B.
    pub fn input(self) -> Element {
        match self.mainloop {
            Mainloop::Bf16 => Element::Bf16,
            Mainloop::F16 => Element::F16,
            Mainloop::Int8 => Element::I8,
            Mainloop::Fast(_) | Mainloop::Promoted(_) => Element::E4m3,
        }
    }

    /// Whether M is contiguous in A, and N in B.
    pub fn transposed(self) -> [bool; 2] {
        [self.pass == Pass::WeightGradient, self.pass != Pass::Forward]
    }

    /// The type of D and Aux.
    pub fn output(self) -> Element {
        match self.fusion {
            Fusion::Flagship | Fusion::SwiGluQuantised => self.input(),
            _ if self.mainloop == Mainloop::F16 => Element::F16,
            _ => Element::Bf16,
        }
    }
}

/// Whose time is set beside ours.
#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    CublasLt,
    Cutlass,
    /// Its kernels for `mma.sync`.
    CutlassSm80,
    /// cuBLASLt with no fusion, which shows what the epilogue costs.
    BareCublasLt,
    /// evt at the fastest of its candidates, which shows what tuning would gain.
    OwnTuned,
    /// cuBLASLt, and then a kernel for the rest.
    Unfused,
}

impl Peer {
    pub fn name(self) -> &'static str {
        match self {
            Self::CublasLt => "cuBLASLt",
            Self::Cutlass => "CUTLASS",
            Self::CutlassSm80 => "CUTLASS sm80",
            Self::BareCublasLt => "bare cuBLASLt",
            Self::OwnTuned => "own best candidate",
            Self::Unfused => "cuBLASLt + kernel",
        }
    }
}

pub struct Case {
    pub name: String,
    pub recipe: Recipe,
    pub set: Set,
    /// A peer that is listed with several recipes is credited with the fastest.
    pub peers: Vec<(Peer, Recipe)>,
}

impl Case {
    fn new(name: &str, set: Set, mainloop: Mainloop, fusion: Fusion) -> Self {
        let recipe = Recipe {
            mainloop,
            fusion,
            pass: Pass::Forward,
            is_interleaved: false,
            is_multistage: false,
        };
        let with = |fusion| Recipe { fusion, ..recipe };
        let peers = match fusion {
            Fusion::Flagship => {
                vec![(Peer::Cutlass, recipe), (Peer::BareCublasLt, with(Fusion::Plain))]
            }
            // cuBLASLt writes the gradient in the type of D.
            Fusion::DGeluDBias(_) => {
                let fused = with(Fusion::DGeluDBias(Element::Bf16));
                vec![(Peer::CublasLt, fused), (Peer::BareCublasLt, with(Fusion::Plain))]
            }
            Fusion::SwiGlu | Fusion::SwiGluQuantised => vec![(Peer::Unfused, recipe)],
            Fusion::ResidualSumSquares
            | Fusion::RmsScaled
            | Fusion::Rope
            | Fusion::CrossEntropy => {
                vec![(Peer::BareCublasLt, with(Fusion::Plain))]
            }
            _ => vec![(Peer::CublasLt, recipe)],
        };
        Self { name: name.into(), recipe, set, peers }
    }

    /// The same computation against its own best candidate, on shapes that no model was fitted to.
    pub fn held_out(self) -> Self {
        let (name, peers) = (self.name + "-held-out", vec![(Peer::OwnTuned, self.recipe)]);
        Self { name, recipe: self.recipe, set: Set::HeldOut, peers }
    }

    /// The multistage kernel, against CUTLASS's like.
    fn multistage(name: &str, mainloop: Mainloop, fusion: Fusion) -> Self {
        let case = Self::new(name, Set::Dense, mainloop, fusion).with(|x| x.is_multistage = true);
        Self { peers: vec![(Peer::CutlassSm80, case.recipe)], ..case }
    }

    fn or_cublaslt(mut self, mainloop: Mainloop, fusion: Fusion) -> Self {
        self.peers.push((Peer::CublasLt, Recipe { mainloop, fusion, ..self.recipe }));
        self
    }

    /// The case with `change` made to its recipe and to each peer's.
    fn with(mut self, change: impl Fn(&mut Recipe)) -> Self {
        self.peers.iter_mut().map(|peer| &mut peer.1).chain([&mut self.recipe]).for_each(change);
        self
    }
}

/// Every case, in the order of the report.
pub fn all() -> Vec<Case> {
    use Fusion::*;
    use Mainloop::*;
    use Scales::*;
    use Set::*;
    let backward = |name, set, pass| Case::new(name, set, Bf16, Plain).with(|x| x.pass = pass);
    let decode = |name| Case::new(name, Decode, Fast(Row), Bias).or_cublaslt(Fast(Tensor), Plain);
    vec![
        Case::new("flagship-e4m3-fast", Dense, Fast(Tensor), Flagship),
        Case::new("flagship-e4m3-promoted", Dense, Promoted(Tensor), Flagship),
        Case::new("flagship-bf16", Dense, Bf16, Flagship),
        Case::new("plain-e4m3-fast", Dense, Fast(Tensor), Plain),
        Case::new("plain-e4m3-promoted", Dense, Promoted(Tensor), Plain),
        Case::new("plain-bf16", Dense, Bf16, Plain),
        backward("dgrad-bf16", Dense, Pass::DataGradient),
        backward("wgrad-bf16", Dense, Pass::WeightGradient),
        Case::new("small-bf16", Small, Bf16, Plain),
        Case::new("small-f16", Small, F16, Plain),
        backward("small-dgrad", Small, Pass::DataGradient),
        backward("small-wgrad", Small, Pass::WeightGradient),
        backward("long-k-wgrad", LongK, Pass::WeightGradient),
        Case::new("random-bf16", Random, Bf16, Plain),
        Case::new("lincomb-bf16", Dense, Bf16, LinearCombination),
        Case::new("bias-gelu-bf16", Dense, Bf16, BiasGelu),
        Case::new("dgelu-dbias-bf16", Dense, Bf16, DGeluDBias(Element::F32)),
        Case::new("rowwise-bias-e4m3", Dense, Fast(Row), Bias),
        decode("decode-e4m3"),
        decode("interleaved-decode-e4m3").with(|recipe| recipe.is_interleaved = true),
        Case::new("block-scaled-e4m3", Gated, Promoted(Block), Plain),
        Case::new("block-swiglu-quant-e4m3", Gated, Promoted(Block), SwiGluQuantised),
        Case::new("rowwise-swiglu-e4m3", Gated, Fast(Row), SwiGlu),
        Case::new("residual-norm-bf16", Gated, Bf16, ResidualSumSquares),
        Case::new("rms-scaled-bf16", Gated, Bf16, RmsScaled),
        Case::new("rope-bf16", Gated, Bf16, Rope),
        Case::new("cross-entropy-bf16", Gated, Bf16, CrossEntropy),
        Case::multistage("multistage-bf16", Bf16, Plain),
        Case::multistage("multistage-int8", Int8, Plain),
        Case::multistage("multistage-gelu-aux", Bf16, Flagship),
    ]
}
