-- A software company's books. Amounts are whole dollars.
CREATE TABLE IF NOT EXISTS customers (address TEXT PRIMARY KEY, name TEXT, vat_number TEXT);
CREATE TABLE IF NOT EXISTS invoices (id TEXT PRIMARY KEY, address TEXT, item TEXT, amount INTEGER);
CREATE TABLE IF NOT EXISTS orders (invoice_id TEXT PRIMARY KEY, status TEXT);
CREATE TABLE IF NOT EXISTS deliveries (invoice_id TEXT PRIMARY KEY, status TEXT);
CREATE TABLE IF NOT EXISTS payments (id INTEGER PRIMARY KEY, invoice_id TEXT, amount INTEGER, status TEXT);
CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, invoice_id TEXT, amount INTEGER);
CREATE TABLE IF NOT EXISTS tickets (key TEXT PRIMARY KEY, address TEXT, summary TEXT);

INSERT OR IGNORE INTO customers VALUES
  ('ana@example.com', 'Ana', 'PT501000001'),
  ('ben@example.com', 'Ben', 'GB100000002'),
  ('chloe@example.com', 'Chloe', 'FR10000000003'),
  ('dev@example.com', 'Dev', 'NL100000004B01'),
  ('elif@example.com', 'Elif', 'DE100000005'),
  ('femi@example.com', 'Femi', 'IE1000006A'),
  ('greta@example.com', 'Greta', 'DE100000007'),
  ('hugo@example.com', 'Hugo', 'ESB10000008');

INSERT OR IGNORE INTO invoices VALUES
  ('INV-1001', 'ana@example.com', 'Team plan, March', 40),
  ('INV-1002', 'ana@example.com', 'Team plan, April', 40),
  ('INV-1003', 'ben@example.com', 'Annual plan', 400),
  ('INV-1004', 'ben@example.com', 'Security key', 45),
  ('INV-1005', 'chloe@example.com', 'Training workbook', 30),
  ('INV-1006', 'chloe@example.com', 'Solo plan', 15),
  ('INV-1007', 'dev@example.com', 'Onboarding workshop', 250),
  ('INV-1008', 'dev@example.com', 'Extra storage', 20),
  ('INV-1009', 'elif@example.com', 'Card reader', 90),
  ('INV-1010', 'elif@example.com', 'Team plan', 40),
  ('INV-1011', 'femi@example.com', 'Label printer', 120),
  ('INV-1012', 'femi@example.com', 'Sticker pack', 10),
  ('INV-1013', 'greta@example.com', 'Team plan', 40),
  ('INV-1014', 'greta@example.com', 'Webinar seat', 25),
  ('INV-1015', 'hugo@example.com', 'Solo plan', 15),
  ('INV-1016', 'hugo@example.com', 'Security key', 45);

INSERT OR IGNORE INTO orders
  SELECT id, CASE WHEN id IN ('INV-1007', 'INV-1014') THEN 'cancelled' ELSE 'confirmed' END
  FROM invoices;

INSERT OR IGNORE INTO deliveries VALUES
  ('INV-1004', 'lost'), ('INV-1005', 'delivered'), ('INV-1009', 'lost'),
  ('INV-1011', 'delivered'), ('INV-1012', 'lost'), ('INV-1016', 'lost');

INSERT OR IGNORE INTO payments VALUES
  (1, 'INV-1001', 40, 'paid'),
  (2, 'INV-1002', 40, 'paid'), (3, 'INV-1002', 40, 'paid'),
  (4, 'INV-1003', 400, 'paid'), (5, 'INV-1003', 400, 'paid'),
  (6, 'INV-1004', 45, 'paid'),
  (7, 'INV-1005', 30, 'paid'),
  (8, 'INV-1006', 15, 'paid'), (9, 'INV-1006', 15, 'paid'),
  (10, 'INV-1007', 250, 'paid'),
  (11, 'INV-1008', 20, 'failed'), (12, 'INV-1008', 20, 'paid'),
  (13, 'INV-1009', 90, 'paid'),
  (14, 'INV-1010', 40, 'paid'),
  (15, 'INV-1011', 120, 'paid'),
  (16, 'INV-1012', 10, 'failed'),
  (17, 'INV-1013', 40, 'paid'), (18, 'INV-1013', 40, 'paid'),
  (19, 'INV-1014', 25, 'paid'),
  (20, 'INV-1015', 15, 'paid'), (21, 'INV-1015', 15, 'paid'),
  (22, 'INV-1016', 45, 'paid');
