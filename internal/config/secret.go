package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

const maxSecretFile = 64 << 10

// What editors save for an empty text, which anybody could guess. Line endings
// and marks have zero bytes in UTF-16 and UTF-32.
var (
	byteOrderMarks     = []string{"\ufeff", "\xff\xfe", "\xfe\xff"}
	withoutLineEndings = strings.NewReplacer("\r", "", "\n", "", "\x00", "")
)

func (s *Settings) resolveSecrets() error {
	if err := s.resolveSecret(); err != nil {
		return err
	}
	source, secrets := "Config.AcceptSecrets", slices.Clone(s.AcceptSecrets)
	for i, secret := range secrets {
		if len(secret) == 0 {
			return fmt.Errorf("%s: entry %d is empty; want a secret", source, i)
		}
		secrets[i] = bytes.Clone(secret)
	}
	if len(secrets) == 0 {
		source, secrets = EnvAcceptSecretFiles, nil
		for _, path := range ParseList(Env(source)) {
			secret, err := ReadSecretFile(ParsePath(path))
			if err != nil {
				return fmt.Errorf("%s: %w", source, err)
			}
			secrets = append(secrets, secret)
		}
	}
	if s.AcceptSecrets = secrets; secrets != nil && s.Secret == nil {
		return errors.New(source + ": there is no secret to add these to; want Config.Secret, " + EnvSecret + " or " + EnvSecretFile + " too")
	}
	return nil
}

func (s *Settings) resolveSecret() error {
	if len(s.Secret) > 0 {
		s.Secret = bytes.Clone(s.Secret)
		return nil
	}
	s.Secret = nil
	value, path := os.Getenv(EnvSecret), ParsePath(Env(EnvSecretFile))
	switch {
	case value != "" && path != "":
		return fmt.Errorf("%s and %s are both set; want only one", EnvSecret, EnvSecretFile)
	case value != "":
		if s.Secret = trimNewlines([]byte(value)); len(s.Secret) == 0 {
			return fmt.Errorf("%s: holds only a line ending; want a secret", EnvSecret)
		}
	case path != "":
		var err error
		if s.Secret, err = ReadSecretFile(path); err != nil {
			return fmt.Errorf("%s: %w", EnvSecretFile, err)
		}
	}
	return nil
}

// ReadSecretFile returns the secret in a file, without its final line endings.
// Every other byte belongs to it, whatever the file's encoding.
func ReadSecretFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("want a readable file that holds the secret: %w", err)
	}
	defer f.Close()
	b, err := io.ReadAll(io.LimitReader(f, maxSecretFile+1))
	if err != nil {
		return nil, fmt.Errorf("want a readable file that holds the secret: %w", err)
	}
	if len(b) > maxSecretFile {
		return nil, fmt.Errorf("%q is too large; want a secret of at most %s", path, FormatSize(maxSecretFile))
	}
	if b = trimNewlines(b); len(b) == 0 {
		return nil, fmt.Errorf("%q is empty; want a file that holds the secret", path)
	}
	if slices.Contains(byteOrderMarks, withoutLineEndings.Replace(string(b))) {
		return nil, fmt.Errorf("%q holds only a byte-order mark; want a file that holds the secret", path)
	}
	return b, nil
}

func trimNewlines(b []byte) []byte { return bytes.TrimRight(b, "\r\n") }
