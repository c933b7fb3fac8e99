//! Orchestra's command line with one more tool, which an agent can use as `tools="count-words"`.

use std::process::ExitCode;

use orchestra::serde_json::{Value, json};
use orchestra::{Orchestra, Tool, ToolContext, ToolError, ToolSpec, async_trait};

struct CountWords;

#[async_trait]
impl Tool for CountWords {
    fn spec(&self) -> ToolSpec {
        let parameters = json!({
            "type": "object",
            "properties": {"path": {"type": "string"}},
            "required": ["path"],
        });
        ToolSpec::new("count-words", "Count the words in a file.", parameters).read_only()
    }

    async fn call(&self, arguments: Value, context: &ToolContext) -> Result<String, ToolError> {
        let path = arguments["path"].as_str().ok_or("`path` is missing")?;
        let text = std::fs::read_to_string(context.resolve(path)?)?;
        Ok(text.split_whitespace().count().to_string())
    }
}

fn main() -> ExitCode {
    Orchestra::new().tool(CountWords).main()
}
