include!("../family.rs");

family!(|x| x * 1001.0);

/// One use of a macro, so that only their modules tell the families apart.
macro_rules! nested {
    ($($module:ident: |$x:ident| $formula:expr,)*) => {
        $(pub mod $module { family!(|$x| $formula); })*
    };
}

nested! {
    quiet: |x| x * 1002.0,
    not_quiet: |x| {
        let (unused_elsewhere, mut factor) = (x * 1009.0, 1002.0);
        print!("{unused_elsewhere:8.3}");
        println!();
        println!("{x} {:?}", [x; 2],);
        eprint!("{}", { factor += 1.0; factor });
        eprintln!("{name}", name = x);
        dbg!();
        let (x, _) = dbg!(x, "text");
        dbg!(x * factor)
    },
}
