//! Which proxy a server is reached through. gdb and elfutils leave that to curl, so these are curl's rules: ureq's own
//! would send a request another way than the user's other tools do.

use std::net::IpAddr;

use ipnet::IpNet;
use ureq::Proxy;
use ureq::http::Uri;

/// An error if the proxy cannot be used. The request must then not go out without it.
pub fn for_server(server: &str, variable: &dyn Fn(&str) -> Option<String>) -> Result<Option<Proxy>, ureq::Error> {
    let server: Uri = server.parse().map_err(|_| ureq::Error::BadUri(server.into()))?;
    let first = |names: &[&str]| names.iter().find_map(|name| variable(name).filter(|value| !value.is_empty()));
    // A CGI program gets HTTP_PROXY from a request's header, so that one does not count.
    let own: &[&str] =
        if server.scheme_str() == Some("https") { &["https_proxy", "HTTPS_PROXY"] } else { &["http_proxy"] };
    let exempt =
        first(&["no_proxy", "NO_PROXY"]).is_some_and(|list| is_exempt(server.host().unwrap_or_default(), &list));
    first(own)
        .or_else(|| first(&["all_proxy", "ALL_PROXY"]))
        .filter(|_| !exempt)
        .map(|url| Proxy::new(&url))
        .transpose()
}

fn is_exempt(host: &str, list: &str) -> bool {
    let host = host.trim_matches(['[', ']', '.']).to_ascii_lowercase();
    let matches = |entry: &str| match host.parse::<IpAddr>() {
        Ok(address) => entry.parse() == Ok(address) || entry.parse::<IpNet>().is_ok_and(|net| net.contains(&address)),
        Err(_) => {
            host.strip_suffix(&entry.to_ascii_lowercase()).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        }
    };
    list.trim() == "*"
        || list.split([',', ' ']).map(|entry| entry.trim_matches('.')).filter(|it| !it.is_empty()).any(matches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheme_s_own_proxy_comes_first_and_exemptions_cover_subdomains() {
        let variables = [
            ("https_proxy", "http://secure.test:1"),
            ("HTTP_PROXY", "http://from-a-header.test:1"),
            ("ALL_PROXY", "socks5h://any.test:1"),
            ("NO_PROXY", "inner.test, 10.0.0.0/8"),
        ];
        let variable = |name: &str| variables.iter().find(|(own, _)| *own == name).map(|(_, value)| value.to_string());
        let proxy = |server| for_server(server, &variable).unwrap().map(|proxy| proxy.host().to_owned());
        assert_eq!(proxy("https://a.test").as_deref(), Some("secure.test"));
        assert_eq!(proxy("http://winner.test").as_deref(), Some("any.test"));
        for exempt in ["https://inner.test", "http://debug.INNER.test:8002/", "http://10.1.2.3"] {
            assert_eq!(proxy(exempt), None, "{exempt}");
        }
    }
}
