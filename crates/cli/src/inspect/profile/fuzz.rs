//! Damaged profiles.

use super::format::JobProfile;
use super::page::HtmlPage;

const PROFILE: &str = r#"{"format":"ferry-profile","version":2,"command":["mpirun","a"],
"sites":[{"call":"MPI_Send","stack":["a.c:1 in main"]}],"ranks":[
{"job":1,"rank":0,"host":"a","finalized":true,"late":[{"site":0,"times":1,"seconds":1,"caused":2}],
 "profile":{"seconds":2.5,"inside":null,"sites":[{"site":0,"seconds":1,"waiting":0}],"cpus":"0-1","awaiting_cpu":1,
 "files":[{"name":"f","read":{"calls":1,"bytes":8,"seconds":1},"written":{"calls":0,"bytes":0,"seconds":0}}],
 "calls":[{"name":"MPI_Send","count":9,"seconds":1.5,"waiting":0.5}],"point_to_point":[{"to":1,"messages":9,"bytes":72}],
 "internal":[{"to":1,"messages":2,"bytes":0}],"one_sided":[],"sizes":[0,0,0,0,9]}},
{"job":1,"rank":1,"host":"b","finalized":false,"profile":{"seconds":2,"inside":"MPI_Put",
 "calls":[],"point_to_point":[],"internal":[],"one_sided":[{"to":0,"messages":1,"bytes":8}],"sizes":[]}}]}"#;

#[test]
fn profiles() {
    ferry_fuzz::fuzz_file(&[PROFILE], |path| {
        let Ok(job) = JobProfile::read(path) else { return false };
        let page = HtmlPage { title: "profile", job: &job }.to_string();
        assert!(!page.contains("NaN") && !page.contains("\"inf"), "{page}");
        true
    });
}
