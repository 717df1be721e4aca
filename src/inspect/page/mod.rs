//! The plan's page. Its markup, style and script are kept as files of their own, and joined here.

/// The script's modules, each after those that it imports. They end up in one scope, so no two may
/// declare the same name.
const MODULES: [&str; 15] = [
    include_str!("dom.js"),
    include_str!("format.js"),
    include_str!("plan.js"),
    include_str!("columns.js"),
    include_str!("state.js"),
    include_str!("links.js"),
    include_str!("timeline.js"),
    include_str!("waits.js"),
    include_str!("memory.js"),
    include_str!("zoom.js"),
    include_str!("keys.js"),
    include_str!("details.js"),
    include_str!("costs.js"),
    include_str!("alive.js"),
    include_str!("main.js"),
];

/// One self-contained page that draws itself from the plan's JSON.
pub(super) fn assemble(plan: &serde_json::Value) -> String {
    let lines = MODULES.iter().flat_map(|module| module.lines());
    let script = Vec::from_iter(lines.filter(|line| !line.starts_with("import "))).join("\n");
    // Within a script element, only `<` can end the data.
    let data = plan.to_string().replace('<', "\\u003c");
    // The data goes in last, so that a user's name is never taken for a placeholder.
    include_str!("page.html")
        .replacen("PAGE_STYLE", include_str!("page.css"), 1)
        .replacen("PAGE_SCRIPT", &script, 1)
        .replacen("PLAN_JSON", &data, 1)
}
