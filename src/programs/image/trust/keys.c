#include "programs/image/trust/keys.h"

#include <openssl/pem.h>
#include <sodium.h>
#include <termios.h>

#include "base/file.h"
#include "base/text.h"
#include "programs/image/base64.h"

#define LARGEST_KEY_FILE (64 * KIB)
/* cosign's strongest setting takes 128 MiB, once. */
#define MOST_SCRYPT_MEMORY (256 * MIB)
enum {
	SCRYPT_BLOCK = 128,
	MOST_SCRYPT_R = 32,
	MOST_SCRYPT_P = 4,
	LONGEST_PASSWORD = 1024
};

static void wipe(struct buf *secret)
{
	if (secret->data)
		sodium_memzero(secret->data, secret->cap);
	buf_free(secret);
}

static void close_bio(BIO **bio)
{
	BIO_free(*bio);
}

static BIO *bio_of(const struct buf *text)
{
	return must_have(BIO_new_mem_buf(buf_text(text), (int)text->len));
}

static int finish_key(struct key *key, struct error *err)
{
	char curve[64] = "";
	uint8_t *der = NULL;
	if (!EVP_PKEY_is_a(key->pair, "EC") ||
	    !EVP_PKEY_get_group_name(key->pair, curve, sizeof curve, NULL) ||
	    !text_equal(curve, SN_X9_62_prime256v1))
		return fail(err,
			    "it is not an ECDSA P-256 key; `cosign generate-key-pair` makes one");
	int len = i2d_PUBKEY(key->pair, &der);
	if (len <= 0)
		return fail(err, "it has no public half");
	key->fingerprint = digest_of((struct slice){ der, (size_t)len });
	OPENSSL_free(der);
	return 0;
}

int key_read_public(const char *path, struct key *key, struct error *err)
{
	AUTO(wipe) struct buf text = { 0 };
	if (read_file(AT_FDCWD, path, LARGEST_KEY_FILE, &text) < 0)
		return fail_errno(err, "cannot read it");
	if (strstr(buf_text(&text), "PRIVATE KEY-----"))
		return fail(err, "it is a private key; give the public one, such as cosign.pub");
	AUTO(close_bio) BIO *bio = bio_of(&text);
	key->pair = PEM_read_bio_PUBKEY(bio, NULL, NULL, (void *)"");
	return key->pair ? finish_key(key, err) : fail(err, "it is not a public key in PEM form");
}

/* Ctrl-C ends the line instead of the process, so that the echo is always put back. */
static int ask_password(struct buf *password, struct error *err)
{
	struct termios before, quiet;
	if (tcgetattr(STDIN_FILENO, &before) < 0)
		return fail(err, "it is encrypted; set COSIGN_PASSWORD, or run this at a terminal");
	quiet = before;
	quiet.c_lflag = (quiet.c_lflag | ICANON) & ~(tcflag_t)(ECHO | ECHONL | ISIG);
	quiet.c_cc[VEOL] = before.c_cc[VINTR];
	if (tcsetattr(STDIN_FILENO, TCSAFLUSH, &quiet) < 0)
		return fail_errno(err, "cannot turn the terminal's echo off");
	fputs("cordon: password for the key: ", stderr);
	char *line = buf_reserve(password, LONGEST_PASSWORD);
	ssize_t got = read(STDIN_FILENO, line, LONGEST_PASSWORD);
	tcsetattr(STDIN_FILENO, TCSAFLUSH, &before);
	fputc('\n', stderr);
	if (got <= 0 || line[got - 1] != '\n')
		return fail(err, "no password was given");
	buf_commit(password, (size_t)got - 1);
	return 0;
}

static int get_password(struct buf *password, struct error *err)
{
	const char *given = getenv("COSIGN_PASSWORD");
	if (!given)
		return ask_password(password, err);
	buf_add_text(password, given);
	return 0;
}

static int derive_secret(const json_t *kdf, uint8_t secret[crypto_secretbox_KEYBYTES],
			 struct error *err)
{
	AUTO(wipe) struct buf password = { 0 };
	auto_buf struct buf salt = { 0 };
	const json_t *costs = json_object_get(kdf, "params");
	json_int_t n = json_get_int(costs, "N"), r = json_get_int(costs, "r"),
		   p = json_get_int(costs, "p");
	if (!text_equal(json_get_text(kdf, "name"), "scrypt") || !base64_get(kdf, "salt", &salt))
		return fail(err, "it is damaged, or is not encrypted with scrypt");
	if (r < 1 || r > MOST_SCRYPT_R || p < 1 || p > MOST_SCRYPT_P || n < 2 || (n & (n - 1)) ||
	    n > (json_int_t)MOST_SCRYPT_MEMORY / SCRYPT_BLOCK / r)
		return fail(err, "its scrypt parameters are out of bounds");
	if (get_password(&password, err) < 0)
		return -1;
	if (crypto_pwhash_scryptsalsa208sha256_ll((const uint8_t *)buf_text(&password),
						  password.len, (uint8_t *)salt.data, salt.len,
						  (uint64_t)n, (uint32_t)r, (uint32_t)p, secret,
						  crypto_secretbox_KEYBYTES) != 0)
		return fail_errno(err, "cannot decrypt it");
	return 0;
}

static json_t *pem_as_json(BIO *bio)
{
	char *name = NULL, *header = NULL;
	uint8_t *bytes = NULL;
	long len = 0;
	json_t *value = PEM_read_bio(bio, &name, &header, &bytes, &len)
				? json_parse((struct slice){ bytes, (size_t)len })
				: NULL;
	OPENSSL_free(name);
	OPENSSL_free(header);
	OPENSSL_free(bytes);
	return value;
}

/* PEM around JSON, which holds PKCS #8 in a NaCl secretbox. */
static int read_cosign_key(BIO *bio, struct key *key, struct error *err)
{
	auto_buf struct buf nonce = { 0 }, box = { 0 };
	AUTO(wipe) struct buf secret = { 0 }, plain = { 0 };
	json_auto_t *sealed = pem_as_json(bio);
	const json_t *cipher = json_object_get(sealed, "cipher");
	if (!text_equal(json_get_text(cipher, "name"), "nacl/secretbox") ||
	    !base64_get(cipher, "nonce", &nonce) || nonce.len != crypto_secretbox_NONCEBYTES ||
	    !base64_get(sealed, "ciphertext", &box) || box.len <= crypto_secretbox_MACBYTES)
		return fail(err, "it is damaged, or is not in a form that cosign writes");
	uint8_t *derived = (uint8_t *)buf_reserve(&secret, crypto_secretbox_KEYBYTES);
	uint8_t *opened = (uint8_t *)buf_reserve(&plain, box.len);
	if (derive_secret(json_object_get(sealed, "kdf"), derived, err) < 0)
		return -1;
	if (crypto_secretbox_open_easy(opened, (uint8_t *)box.data, box.len, (uint8_t *)nonce.data,
				       derived) != 0)
		return fail(err, "the password is wrong");
	const uint8_t *der = opened;
	key->pair = d2i_AutoPrivateKey(NULL, &der, (long)(box.len - crypto_secretbox_MACBYTES));
	return key->pair ? 0 : fail(err, "it holds no private key");
}

static int read_pem_key(BIO *bio, bool is_encrypted, struct key *key, struct error *err)
{
	AUTO(wipe) struct buf password = { 0 };
	if (is_encrypted && get_password(&password, err) < 0)
		return -1;
	key->pair = PEM_read_bio_PrivateKey(bio, NULL, NULL, (void *)buf_text(&password));
	if (key->pair)
		return 0;
	return fail(err, "%s",
		    is_encrypted ? "the password is wrong"
				 : "it is not a private key in PEM form, such as cosign.key");
}

int key_read_private(const char *path, struct key *key, struct error *err)
{
	AUTO(wipe) struct buf text = { 0 };
	/* It may be a pipe from a secret manager. */
	auto_close int file = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	if (file < 0 || read_all(file, LARGEST_KEY_FILE, &text) < 0)
		return fail_errno(err, "cannot read it");
	AUTO(close_bio) BIO *bio = bio_of(&text);
	const char *pem = buf_text(&text);
	int status = strstr(pem, "SIGSTORE PRIVATE KEY-") || strstr(pem, "COSIGN PRIVATE KEY-")
			     ? read_cosign_key(bio, key, err)
			     : read_pem_key(bio, strstr(pem, "ENCRYPTED"), key, err);
	return status < 0 ? -1 : finish_key(key, err);
}

void key_free(struct key *key)
{
	EVP_PKEY_free(key->pair);
	key->pair = NULL;
}

static void close_context(EVP_PKEY_CTX **context)
{
	EVP_PKEY_CTX_free(*context);
}

static bool hash_in(const struct digest *digest, uint8_t hash[DIGEST_BYTES])
{
	return sodium_hex2bin(hash, DIGEST_BYTES, digest_hex(digest), DIGEST_HEX_LEN, NULL, NULL,
			      NULL) == 0;
}

int key_sign(const struct key *key, const struct digest *digest, struct buf *signature,
	     struct error *err)
{
	AUTO(close_context) EVP_PKEY_CTX *context = must_have(EVP_PKEY_CTX_new(key->pair, NULL));
	uint8_t hash[DIGEST_BYTES];
	size_t len = (size_t)EVP_PKEY_get_size(key->pair);
	uint8_t *out = (uint8_t *)buf_reserve(signature, len);
	if (!hash_in(digest, hash) || EVP_PKEY_sign_init(context) != 1 ||
	    EVP_PKEY_CTX_set_signature_md(context, EVP_sha256()) != 1 ||
	    EVP_PKEY_sign(context, out, &len, hash, sizeof hash) != 1)
		return fail(err, "libcrypto cannot sign with this key");
	buf_commit(signature, len);
	return 0;
}

bool key_verifies(const struct key *key, const struct digest *digest, struct slice signature)
{
	AUTO(close_context) EVP_PKEY_CTX *context = must_have(EVP_PKEY_CTX_new(key->pair, NULL));
	uint8_t hash[DIGEST_BYTES];
	return hash_in(digest, hash) && EVP_PKEY_verify_init(context) == 1 &&
	       EVP_PKEY_CTX_set_signature_md(context, EVP_sha256()) == 1 &&
	       EVP_PKEY_verify(context, signature.ptr, signature.len, hash, sizeof hash) == 1;
}
