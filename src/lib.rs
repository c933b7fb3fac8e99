mod model;

mod lang;

mod machine;

mod view;
