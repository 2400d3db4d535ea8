CREATE TABLE lines (text);
.import words.txt lines
CREATE INDEX by_text ON lines (text);
SELECT substr(text, 1, 1) AS letter, count(*), max(text) FROM lines GROUP BY letter;
