//! Tokens, and input that breaks the rules.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;

use tokio_tungstenite::tungstenite::Message;

use crate::site::{Site, text};
use crate::web::bearer;

const JOB: &str = "[jobs.a]\ncommand = 'true'";

#[test]
fn only_the_right_token_opens_each_door() {
    let (site, other) = (Site::new(JOB), Site::new(JOB));
    let _servers = (site.server(""), other.server(""));
    let tokens = [
        String::new(),
        "wrong".into(),
        other.token("admin"),
        site.token("worker"),
        site.token("metrics"),
        site.token("admin"),
    ];
    for (path, expected) in [
        ("/api/v1/jobs", [401, 401, 401, 403, 403, 200]),
        ("/api/v1/events", [401, 401, 401, 403, 403, 400]),
        ("/api/v1/worker", [401, 401, 401, 400, 403, 403]),
        ("/metrics", [401, 401, 401, 403, 200, 200]),
        ("/healthz", [200; 6]),
    ] {
        assert_eq!(tokens.each_ref().map(|token| site.get(path, token).0), expected, "{path}");
    }
    assert_eq!(site.http("POST /api/v1/jobs/a/runs HTTP/1.0\r\nContent-Length: 0\r\n\r\n").0, 401);
    for role in ["admin", "worker", "metrics"] {
        assert_ne!(site.token(role), other.token(role));
        assert_eq!(site.path(&format!(".horae/{role}.token")).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn each_mistake_in_setting_up_gets_one_clear_line() {
    let site = Site::new(JOB);
    let server = site.server("");
    let says = |arguments: &str, env: &[(&str, &str)], expected: &str| {
        let output = site.command(arguments).envs(env.iter().copied()).output().unwrap();
        let said = text(&output.stderr);
        assert!(
            output.status.code() == Some(1) && said.lines().count() == 1 && said.contains(expected),
            "{arguments}: {said}"
        );
    };
    says("server --listen 127.0.0.1:0", &[], "another server is using the data folder .horae");
    says(&format!("server --data other --listen {}", site.address), &[], "Address already in use");
    says("server --data other --listen 127.0.0.1:0", &[("HORAE_ADMIN_TOKEN", " ")], "HORAE_ADMIN_TOKEN is empty");
    says("jobs", &[("HORAE_TOKEN", "wrong")], "the token is missing, wrong");
    says("worker", &[("HORAE_TOKEN", "wrong")], "refused this worker");
    // Refused before any connection is made.
    says("jobs --server http://horae.invalid", &[("HORAE_TOKEN", "secret")], "--allow-cleartext");
    says("worker --server http://horae.invalid", &[("HORAE_TOKEN", "secret")], "--allow-cleartext");
    says("jobs --server https://horae.invalid", &[], "no token for");
    says(&format!("jobs --server {}", site.at(17999)), &[], "no token for");
    says("run b", &[], "there is no job `b`");
    drop(server);
    says("jobs", &[], "cannot reach the server at");
}

#[test]
fn a_bad_frame_or_request_ends_only_its_own_connection() {
    let site = Site::new(JOB);
    let server = site.server("");
    for frame in [Message::binary(&b"\xc1 nonsense"[..]), Message::text("hello"), Message::binary(vec![0; 2 << 20])] {
        let mut worker = site.socket("worker", &bearer(&site.token("worker"))).unwrap();
        _ = worker.send(frame);
        assert!(matches!(worker.read(), Ok(Message::Close(_)) | Err(_)));
    }
    // A frame that claims a terabyte must be refused, not buffered.
    let mut stream = site.socket("worker", &bearer(&site.token("worker"))).unwrap().into_inner();
    stream.write_all(b"\x82\xff\0\0\x01\0\0\0\0\0mask").unwrap();
    _ = (0..300).try_for_each(|_| stream.write_all(&vec![0; 1 << 20]));
    let mut opcode = [0];
    assert!(stream.read_exact(&mut opcode).is_err() || opcode == [0x88], "it was neither closed nor reset");
    assert!(server.peak_own_memory_mb() < 100);

    let post = |length, body| {
        format!(
            "POST /api/v1/jobs/a/runs HTTP/1.0\r\nAuthorization: Bearer {}\r\nContent-Length: {length}\r\n\r\n{body}",
            site.token("admin")
        )
    };
    assert_eq!(
        [site.http(&post(2, "{]")).0, site.http(&post(1 << 30, "")).0, site.http("\0\0 nonsense\r\n\r\n").0],
        [400, 413, 400]
    );
    site.ok("run a --wait");
    assert!(!site.read("server.log").contains("worker left"));
}
