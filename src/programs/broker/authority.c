/* The run's CA, which can vouch for the services' names only, and whose key lives for one call. */
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sodium.h>

#include "base/text.h"
#include "programs/broker/broker.h"

enum {
	CLOCK_SLACK_S = 86400,
	LIFE_S = 390 * 86400
};

struct holder {
	X509 *certificate;
	EVP_PKEY *key;
};

static void holder_free(struct holder *holder)
{
	X509_free(holder->certificate);
	EVP_PKEY_free(holder->key);
}

/* extensions has names and values in turn, and ends in NULL. The issuer may be the holder. */
static bool certify(struct holder *holder, const struct holder *issuer, const char *name,
		    const char *const *extensions)
{
	X509 *made = holder->certificate = must_have(X509_new());
	X509V3_CTX context;
	holder->key = must_have(EVP_EC_gen("P-256"));
	X509V3_set_ctx(&context, issuer->certificate, made, NULL, NULL, 0);
	bool is_valid = X509_set_version(made, X509_VERSION_3) &&
			ASN1_INTEGER_set_uint64(X509_get_serialNumber(made),
						(uint64_t)randombytes_random() << 31 |
							randombytes_random() | 1) &&
			X509_gmtime_adj(X509_getm_notBefore(made), -CLOCK_SLACK_S) &&
			X509_gmtime_adj(X509_getm_notAfter(made), LIFE_S) &&
			X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "CN", MBSTRING_ASC,
						   (const uint8_t *)name, -1, -1, 0) &&
			X509_set_issuer_name(made, X509_get_subject_name(issuer->certificate)) &&
			X509_set_pubkey(made, holder->key);
	for (; is_valid && *extensions; extensions += 2) {
		X509_EXTENSION *extension =
			X509V3_EXT_nconf(NULL, &context, extensions[0], extensions[1]);
		is_valid = extension && X509_add_ext(made, extension, -1);
		X509_EXTENSION_free(extension);
	}
	return is_valid && X509_sign(made, issuer->key, EVP_sha256());
}

static bool speaks_tls_inside(const struct route *route)
{
	return route->server.is_tls && !route->provider;
}

/* A kind of name that a constraint does not mention is not bound by it. */
static const char *constraints_of(struct arena *arena)
{
	auto_buf struct buf text = { 0 };
	bool has_name = false, has_address = false;
	for (size_t i = 0; i < broker.route_count; i++) {
		const struct host *host = &broker.routes[i].server.host;
		if (!speaks_tls_inside(&broker.routes[i]))
			continue;
		buf_printf(&text, ",permitted;%s:%s%s", host->is_address ? "IP" : "DNS", host->text,
			   !host->is_address          ? ""
			   : ip_is_v4(&host->address) ? "/255.255.255.255"
						      : "/ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff");
		has_name |= !host->is_address;
		has_address |= host->is_address;
	}
	return !text.len ? NULL
			 : arena_printf(arena, "critical%s%s%s", text.data,
					has_name ? "" : ",permitted;DNS:invalid",
					has_address
						? ""
						: ",excluded;IP:0.0.0.0/0.0.0.0,excluded;IP:::/::");
}

static bool equip(struct arena *arena, struct route *route, const struct holder *authority)
{
	const struct host *host = &route->server.host;
	AUTO(holder_free) struct holder leaf = { 0 };
	const char *extensions[] = { "basicConstraints",
				     "critical,CA:FALSE",
				     "keyUsage",
				     "critical,digitalSignature",
				     "extendedKeyUsage",
				     "serverAuth",
				     "authorityKeyIdentifier",
				     "keyid",
				     "subjectAltName",
				     arena_printf(arena, "%s:%s", host->is_address ? "IP" : "DNS",
						  host->text),
				     NULL };
	route->inside = must_have(SSL_CTX_new(TLS_server_method()));
	SSL_CTX_set_options(route->inside, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
	SSL_CTX_set_session_cache_mode(route->inside, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_num_tickets(route->inside, 0);
	SSL_CTX_set_mode(route->inside, SSL_MODE_RELEASE_BUFFERS);
	return SSL_CTX_set_min_proto_version(route->inside, TLS1_2_VERSION) &&
	       certify(&leaf, authority, "cordon service", extensions) &&
	       SSL_CTX_use_certificate(route->inside, leaf.certificate) &&
	       SSL_CTX_use_PrivateKey(route->inside, leaf.key);
}

const char *authority_issue(struct arena *arena, struct error *err)
{
	AUTO(holder_free) struct holder authority = { 0 };
	const char *constraints = constraints_of(arena);
	const char *extensions[] = { "basicConstraints",
				     "critical,CA:TRUE,pathlen:0",
				     "keyUsage",
				     "critical,keyCertSign",
				     "subjectKeyIdentifier",
				     "hash",
				     "nameConstraints",
				     constraints,
				     NULL };
	char *bytes = NULL;
	if (!constraints)
		return "";
	bool is_valid = certify(&authority, &authority, "cordon CA for one run", extensions);
	for (size_t i = 0; i < broker.route_count; i++)
		is_valid = is_valid && (!speaks_tls_inside(&broker.routes[i]) ||
					equip(arena, &broker.routes[i], &authority));
	BIO *pem = must_have(BIO_new(BIO_s_mem()));
	long len = is_valid && PEM_write_bio_X509(pem, authority.certificate)
			   ? BIO_get_mem_data(pem, &bytes)
			   : 0;
	const char *text = len > 0 ? arena_strndup(arena, bytes, (size_t)len) : NULL;
	BIO_free(pem);
	if (!text)
		error_format(err, 0, "it cannot make the certificates for the services");
	return text;
}
