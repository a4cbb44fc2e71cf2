#include "programs/attest/certificates.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include "attestation/checks.h"
#include "base/text.h"

#define AMD_OID(rest) "1.3.6.1.4.1.3704.1." rest
#define OID_PRODUCT AMD_OID("2")
#define OID_CHIP AMD_OID("4")
#define OID_CLOUD_PROVIDER AMD_OID("5")
#define PEM_START "-----BEGIN "
enum {
	GUID_BYTES = 16,
	ROW_BYTES = GUID_BYTES + 8,
	TURIN_CHIP_BYTES = 8,
	/* The leaf, the ASK or ASVK, and the ARK. */
	CHAIN_LENGTH = 3
};

static bool is_same(struct slice left, struct slice right)
{
	return left.len == right.len && (!left.len || memcmp(left.ptr, right.ptr, left.len) == 0);
}

int table_find(struct slice table, enum signing_key key, struct slice *entry, struct error *err)
{
	static const uint8_t guids[][GUID_BYTES] = {
		[KEY_VCEK] = { 0x63, 0xda, 0x75, 0x8d, 0xe6, 0x64, 0x45, 0x64, 0xad, 0xc5, 0xf4,
			       0xb9, 0x3b, 0xe8, 0xac, 0xcd },
		[KEY_VLEK] = { 0xa8, 0x07, 0x4b, 0xc2, 0xa2, 0x5a, 0x48, 0x3e, 0xaa, 0xe6, 0x39,
			       0xc0, 0x45, 0xa0, 0xb8, 0xa1 }
	};
	struct slice rows = table, row, guid, offset;
	size_t lowest = table.len;
	*entry = (struct slice){ 0 };
	while (slice_take(&rows, ROW_BYTES, &row)) {
		struct slice rest = table, content;
		if (is_filled_with(row, 0))
			return lowest < table.len - rows.len
				       ? fail(err, "a certificate overlaps the rows of its table")
				       : 0;
		if (!slice_take(&row, GUID_BYTES, &guid) || !slice_take(&row, 4, &offset) ||
		    !slice_skip(&rest, little_endian(offset)) ||
		    !slice_take(&rest, little_endian(row), &content))
			break;
		if (content.len)
			lowest = MIN(lowest, little_endian(offset));
		if (!content.len || !is_same(guid, (struct slice){ guids[key], GUID_BYTES }))
			continue;
		if (entry->len)
			return fail(err, "the table of certificates has two for the %s",
				    signing_key_names[key]);
		*entry = content;
	}
	return fail(err, "the certificates are not PEM, DER or a whole table");
}

void leaf_free(X509 **leaf)
{
	X509_free(*leaf);
}

/* Empty unless the certificate has it exactly once. */
static struct slice extension(const X509 *certificate, const char *oid)
{
	ASN1_OBJECT *object = must_have(OBJ_txt2obj(oid, 1));
	int at = X509_get_ext_by_OBJ(certificate, object, -1);
	bool is_single = at >= 0 && X509_get_ext_by_OBJ(certificate, object, at) < 0;
	ASN1_OBJECT_free(object);
	if (!is_single)
		return (struct slice){ 0 };
	const ASN1_OCTET_STRING *value = X509_EXTENSION_get_data(X509_get_ext(certificate, at));
	return (struct slice){ ASN1_STRING_get0_data(value), (size_t)ASN1_STRING_length(value) };
}

static bool is_of_kind(const X509 *certificate, enum signing_key key)
{
	bool has_chip = extension(certificate, OID_CHIP).len,
	     has_provider = extension(certificate, OID_CLOUD_PROVIDER).len;
	return key == KEY_VCEK ? has_chip && !has_provider : has_provider && !has_chip;
}

/* OpenSSL would otherwise ask the terminal, for a block that says it is encrypted. */
static int refuse_password(char *password, int size, int is_writing, void *user)
{
	return -1;
}

typedef STACK_OF(X509) certificate_list;

static void free_certificates(certificate_list **list)
{
	sk_X509_pop_free(*list, X509_free);
}

static void add_certificate(certificate_list *list, X509 *certificate)
{
	must_have(sk_X509_push(list, certificate) ? list : NULL);
}

static int read_pem(struct slice text, certificate_list *list, struct error *err)
{
	BIO *input =
		must_have(BIO_new_mem_buf(text.len ? (const void *)text.ptr : "", (int)text.len));
	ERR_clear_error();
	for (X509 *next; (next = PEM_read_bio_X509(input, NULL, refuse_password, NULL));)
		add_certificate(list, next);
	BIO_free(input);
	if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
		return fail(err, "a certificate in PEM form is damaged");
	return sk_X509_num(list) ? 0 : fail(err, "there is no certificate in PEM form");
}

static bool is_pem(struct slice bytes)
{
	return !memchr(bytes.ptr, '\0', bytes.len) &&
	       memmem(bytes.ptr, bytes.len, PEM_START, strlen(PEM_START));
}

/* Only if the bytes are one certificate and no more. */
static bool read_der(struct slice bytes, certificate_list *list)
{
	const uint8_t *end = bytes.ptr;
	X509 *certificate = d2i_X509(NULL, &end, (long)bytes.len);
	if (!certificate || end != bytes.ptr + bytes.len) {
		X509_free(certificate);
		return false;
	}
	add_certificate(list, certificate);
	return true;
}

static int read_any(struct slice bytes, enum signing_key key, certificate_list *list,
		    struct error *err)
{
	struct slice entry = bytes;
	if (!bytes.len || read_der(bytes, list))
		return 0;
	if (!is_pem(bytes) && table_find(bytes, key, &entry, err) < 0)
		return -1;
	if (!entry.len || read_der(entry, list))
		return 0;
	return is_pem(entry) ? read_pem(entry, list, err)
			     : fail(err, "the %s's certificate is damaged", signing_key_names[key]);
}

X509 *leaf_find(struct slice certificates, enum signing_key key, struct error *err)
{
	AUTO(free_certificates) certificate_list *list = must_have(sk_X509_new_null());
	int found = -1;
	if (read_any(certificates, key, list, err) < 0)
		return NULL;
	for (int i = 0; i < sk_X509_num(list); i++) {
		if (!is_of_kind(sk_X509_value(list, i), key))
			continue;
		if (found >= 0)
			return fail_null(err, "two certificates of a %s came with it",
					 signing_key_names[key]);
		found = i;
	}
	if (found < 0)
		return fail_null(err,
				 "no certificate of its %s came with it; a guest whose hypervisor "
				 "gives none needs it in " GUEST_CERTIFICATE,
				 signing_key_names[key]);
	return sk_X509_delete(list, found);
}

static const char *text_extension(struct arena *arena, const X509 *leaf, const char *oid)
{
	struct slice bytes = extension(leaf, oid);
	const uint8_t *end = bytes.ptr;
	ASN1_IA5STRING *value = bytes.len ? d2i_ASN1_IA5STRING(NULL, &end, (long)bytes.len) : NULL;
	const char *text = NULL;
	if (value && end == bytes.ptr + bytes.len && ASN1_STRING_length(value) > 0)
		text = arena_printf(arena, "%.*s", MIN(ASN1_STRING_length(value), 128),
				    ASN1_STRING_get0_data(value));
	ASN1_IA5STRING_free(value);
	return text;
}

const char *leaf_product(struct arena *arena, const X509 *leaf)
{
	return text_extension(arena, leaf, OID_PRODUCT);
}

const char *leaf_cloud_provider(struct arena *arena, const X509 *leaf)
{
	return text_extension(arena, leaf, OID_CLOUD_PROVIDER);
}

/* -1 if there is none. */
static long level_extension(const X509 *leaf, const char *oid)
{
	struct slice bytes = extension(leaf, oid);
	const uint8_t *end = bytes.ptr;
	ASN1_INTEGER *value = bytes.len ? d2i_ASN1_INTEGER(NULL, &end, (long)bytes.len) : NULL;
	long level = value && end == bytes.ptr + bytes.len ? ASN1_INTEGER_get(value) : -1;
	ASN1_INTEGER_free(value);
	return level;
}

/* The product decides how a TCB's bytes are read, so AMD must vouch for it. */
static int check_product(const X509 *leaf, const struct snp_report *report, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	const char *name = leaf_product(&arena, leaf);
	const char *line = name ? arena_strndup(&arena, name, strcspn(name, "-")) : "";
	if (report->product ? text_equal(line, report->product)
			    : text_equal(line, "Milan") || text_equal(line, "Genoa"))
		return 0;
	return fail(err, "the certificate is for the processor '%s', and the report is from %s",
		    line, report->product ? report->product : "Milan or Genoa");
}

static int check_chip(const X509 *leaf, const struct snp_report *report, struct error *err)
{
	struct slice named = extension(leaf, OID_CHIP), rest = report->chip_id, start;
	size_t len = report->tcb[TCB_REPORTED].parts == TCB_PARTS ? TURIN_CHIP_BYTES : rest.len;
	/* A host may have the id left out. The signature still ties the report to that chip. */
	if (report->key == KEY_VLEK || is_filled_with(report->chip_id, 0))
		return 0;
	return slice_take(&rest, len, &start) && is_same(start, named) && is_filled_with(rest, 0)
		       ? 0
		       : fail(err, "the certificate is for another chip than the report");
}

int leaf_check_extensions(const X509 *leaf, const struct snp_report *report, struct error *err)
{
	static const char *const oids[TCB_PARTS] = { [TCB_BOOTLOADER] = AMD_OID("3.1"),
						     [TCB_TEE] = AMD_OID("3.2"),
						     [TCB_SNP] = AMD_OID("3.3"),
						     [TCB_MICROCODE] = AMD_OID("3.8"),
						     [TCB_FMC] = AMD_OID("3.9") };
	const struct tcb *tcb = &report->tcb[TCB_REPORTED];
	if (check_product(leaf, report, err) < 0)
		return -1;
	/* Otherwise a key that leaked from old firmware could sign any claim about new. */
	for (int part = 0; part < tcb->parts; part++) {
		long level = level_extension(leaf, oids[part]);
		if (level < 0)
			return fail(err, "the certificate states no %s level",
				    tcb_part_names[part]);
		if (level != tcb->of[part])
			return fail(err, "the certificate is for %s %ld, and the report has %d",
				    tcb_part_names[part], level, tcb->of[part]);
	}
	return check_chip(leaf, report, err);
}

int leaf_check_signature(const X509 *leaf, const struct snp_report *report, struct error *err)
{
	EVP_PKEY *key = X509_get0_pubkey(leaf);
	char curve[32];
	uint8_t *der = NULL;
	if (!key || !EVP_PKEY_is_a(key, "EC") ||
	    !EVP_PKEY_get_group_name(key, curve, sizeof curve, NULL) ||
	    !text_equal(curve, SN_secp384r1))
		return fail(err, "the certificate's key is not on the curve P-384");
	ECDSA_SIG *signature = must_have(ECDSA_SIG_new());
	EVP_MD_CTX *context = must_have(EVP_MD_CTX_new());
	ECDSA_SIG_set0(signature, must_have(BN_lebin2bn(report->r.ptr, (int)report->r.len, NULL)),
		       must_have(BN_lebin2bn(report->s.ptr, (int)report->s.len, NULL)));
	int len = i2d_ECDSA_SIG(signature, &der);
	bool is_valid = len > 0 &&
			EVP_DigestVerifyInit(context, NULL, EVP_sha384(), NULL, key) == 1 &&
			EVP_DigestVerify(context, der, (size_t)len, report->signed_bytes.ptr,
					 report->signed_bytes.len) == 1;
	OPENSSL_free(der);
	EVP_MD_CTX_free(context);
	ECDSA_SIG_free(signature);
	return is_valid ? 0
			: fail(err, "it was changed, or the certificate's %s did not sign it",
			       signing_key_names[report->key]);
}

int roots_add(X509_STORE *roots, struct slice pem, struct error *err)
{
	AUTO(free_certificates) certificate_list *list = must_have(sk_X509_new_null());
	if (read_pem(pem, list, err) < 0)
		return -1;
	for (int i = 0; i < sk_X509_num(list); i++)
		if (X509_STORE_add_cert(roots, sk_X509_value(list, i)) != 1)
			return fail(err, "a certificate cannot be used");
	return 0;
}

void roots_free(X509_STORE **roots)
{
	X509_STORE_free(*roots);
}

static void free_context(X509_STORE_CTX **context)
{
	X509_STORE_CTX_free(*context);
}

static int fail_chain(const X509_STORE_CTX *context, struct error *err)
{
	static const char *const places[CHAIN_LENGTH] = { "the key's certificate",
							  "the ASK or ASVK", "the ARK" };
	int cause = X509_STORE_CTX_get_error(context),
	    depth = X509_STORE_CTX_get_error_depth(context);
	bool lacks_issuer = cause == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY ||
			    cause == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT;
	const char *place = places[MAX(0, MIN(depth, CHAIN_LENGTH - 1))];
	if (lacks_issuer)
		return fail(
			err,
			"the issuer of %s is not in attestation.roots, which needs both the ARK "
			"and the ASK or ASVK of this processor",
			place);
	return fail(err, "%s does not hold under attestation.roots: %s", place,
		    X509_verify_cert_error_string(cause));
}

int roots_check_leaf(X509_STORE *roots, X509 *leaf, time_t now, struct fingerprint *root,
		     struct error *err)
{
	AUTO(free_context) X509_STORE_CTX *context = must_have(X509_STORE_CTX_new());
	/* No list of untrusted certificates, so the host can supply no link of the chain. */
	if (X509_STORE_CTX_init(context, roots, leaf, NULL) != 1)
		return fail(err, "OpenSSL cannot start on the chain");
	X509_STORE_CTX_set_flags(context, X509_V_FLAG_CHECK_SS_SIGNATURE);
	X509_STORE_CTX_set_time(context, 0, now);
	if (X509_verify_cert(context) != 1)
		return fail_chain(context, err);
	const certificate_list *chain = X509_STORE_CTX_get0_chain(context);
	if (sk_X509_num(chain) != CHAIN_LENGTH)
		return fail(err, "its chain has %d certificates, and AMD's has %d",
			    sk_X509_num(chain), CHAIN_LENGTH);
	for (int i = 0; i < CHAIN_LENGTH; i++) {
		int hash, scheme;
		if (X509_get_signature_info(sk_X509_value(chain, i), &hash, &scheme, NULL, NULL) !=
			    1 ||
		    hash != NID_sha384 || scheme != EVP_PKEY_RSA_PSS)
			return fail(err, "a certificate is not signed with RSA-PSS and SHA-384");
	}
	return X509_digest(sk_X509_value(chain, CHAIN_LENGTH - 1), EVP_sha256(), root->bytes,
			   NULL) == 1
		       ? 0
		       : fail(err, "OpenSSL cannot hash the root");
}
