mod model;

mod lang;

mod machine;

mod view;

mod config;

mod store;

mod process;

mod llm;
